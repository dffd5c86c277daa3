# The nine services, two replicas each, with mutual TLS. Kafka, ClickHouse and PostgreSQL are yours to bring.
# docs/deployment.md has the secrets that this needs. One list, so that the services can share anchors.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: steproute}
    data:
      STEPROUTE_KAFKA: kafka:9092
      STEPROUTE_GRPC_PORT: "50051"
      STEPROUTE_HTTP_PORT: "8080"
      STEPROUTE_HEALTH_PORT: "50050"
      STEPROUTE_TLS_CERT: /tls/tls.crt
      STEPROUTE_TLS_KEY: /tls/tls.key
      STEPROUTE_TLS_CA: /tls/ca.crt
      STEPROUTE_TLS_NAME: steproute
      STEPROUTE_TLS_MUTUAL: "true"
      STEPROUTE_PEER: >-
        admin=dns:///steproute-admin:50051
        adapter=dns:///steproute-adapter:50051
        classifier=dns:///steproute-classifier:50051
        policy=dns:///steproute-policy:50051
        resolver=dns:///steproute-resolver:50051
        outcomes=dns:///steproute-outcomes:50051
        analytics=dns:///steproute-analytics:50051
        discovery=dns:///steproute-discovery:50051

  # These six keep nothing on disk. Only the adapter and admin can open provider credentials.
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: steproute-classifier}
    spec:
      selector: {matchLabels: &classifier {app: steproute, service: classifier}}
      template:
        metadata: {labels: *classifier}
        spec: &stateless
          <<: &pod
            automountServiceAccountToken: false
            enableServiceLinks: false  # they would set variables that start with STEPROUTE_
            terminationGracePeriodSeconds: 45
            securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
          containers:
            - &container
              name: steproute
              image: steproute:0.1.0
              args: [serve, $(SERVICE)]
              env: [{name: SERVICE, valueFrom: {fieldRef: {fieldPath: "metadata.labels['service']"}}}]
              envFrom: [&settings {configMapRef: {name: steproute}}, &secrets {secretRef: {name: steproute}}]
              startupProbe: {grpc: {port: 50050}, periodSeconds: 1, failureThreshold: 300}
              readinessProbe: {grpc: {port: 50050}, periodSeconds: 2}
              livenessProbe: {grpc: {port: 50050}, timeoutSeconds: 5, failureThreshold: 6}
              lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}  # while its address leaves DNS
              resources: {requests: {cpu: 250m, memory: 192Mi}, limits: {memory: 1Gi}}
              securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
              volumeMounts:
                - {name: data, mountPath: /data}
                - {name: tls, mountPath: /tls, readOnly: true}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - {name: data, emptyDir: {}}
            - &tls {name: tls, secret: {secretName: steproute-tls}}
            - &tmp {name: tmp, emptyDir: {}}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: steproute-policy}
    spec:
      replicas: 2
      selector: {matchLabels: &policy {app: steproute, service: policy}}
      template:
        metadata: {labels: *policy}
        spec: *stateless
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: steproute-resolver}
    spec:
      replicas: 2
      selector: {matchLabels: &resolver {app: steproute, service: resolver}}
      template:
        metadata: {labels: *resolver}
        spec: *stateless
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: steproute-analytics}
    spec:
      replicas: 2
      selector: {matchLabels: &analytics {app: steproute, service: analytics}}
      template:
        metadata: {labels: *analytics}
        spec:
          <<: *stateless
          containers: [{<<: *container, resources: {requests: {cpu: 500m, memory: 512Mi}, limits: {memory: 2Gi}}}]
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: steproute-admin}
    spec:
      replicas: 2
      selector: {matchLabels: &admin {app: steproute, service: admin}}
      template:
        metadata: {labels: *admin}
        spec:
          <<: *stateless
          containers: [{<<: *container, envFrom: [*settings, *secrets, &sealing {secretRef: {name: steproute-sealing}}]}]
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: steproute-adapter}
    spec:
      selector: {matchLabels: &adapter {app: steproute, service: adapter}}
      template:
        metadata: {labels: *adapter}
        spec:
          <<: *stateless
          containers:
            - <<: *container
              envFrom: [*settings, *secrets, *sealing, {secretRef: {name: steproute-providers, optional: true}}]
              resources: &busy {requests: {cpu: "1", memory: 512Mi}, limits: {memory: 4Gi}}

  # These three write events, which wait on their volumes until Kafka has them.
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: steproute-outcomes}
    spec:
      replicas: 2
      serviceName: steproute-outcomes
      podManagementPolicy: Parallel
      volumeClaimTemplates: &log
        - metadata: {name: data}
          spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
      selector: {matchLabels: &outcomes {app: steproute, service: outcomes}}
      template:
        metadata: {labels: *outcomes}
        spec: &logging {<<: *pod, containers: [*container], volumes: [*tls, *tmp]}
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: steproute-discovery}
    spec:
      replicas: 2
      serviceName: steproute-discovery
      podManagementPolicy: Parallel
      volumeClaimTemplates: *log
      selector: {matchLabels: &discovery {app: steproute, service: discovery}}
      template:
        metadata: {labels: *discovery}
        spec: *logging
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: steproute-router}
    spec:
      serviceName: steproute-router
      podManagementPolicy: Parallel
      volumeClaimTemplates: *log
      selector: {matchLabels: &router {app: steproute, service: router}}
      template:
        metadata: {labels: *router}
        spec: {<<: *logging, containers: [{<<: *container, resources: *busy}]}

  # Headless, so that each caller sees every replica and balances among them.
  - apiVersion: v1
    kind: Service
    metadata: {name: steproute-admin}
    spec: &headless {clusterIP: None, ports: [{name: grpc, port: 50051}], selector: *admin}
  - {apiVersion: v1, kind: Service, metadata: {name: steproute-adapter}, spec: {<<: *headless, selector: *adapter}}
  - {apiVersion: v1, kind: Service, metadata: {name: steproute-classifier}, spec: {<<: *headless, selector: *classifier}}
  - {apiVersion: v1, kind: Service, metadata: {name: steproute-policy}, spec: {<<: *headless, selector: *policy}}
  - {apiVersion: v1, kind: Service, metadata: {name: steproute-resolver}, spec: {<<: *headless, selector: *resolver}}
  - {apiVersion: v1, kind: Service, metadata: {name: steproute-outcomes}, spec: {<<: *headless, selector: *outcomes}}
  - {apiVersion: v1, kind: Service, metadata: {name: steproute-analytics}, spec: {<<: *headless, selector: *analytics}}
  - {apiVersion: v1, kind: Service, metadata: {name: steproute-discovery}, spec: {<<: *headless, selector: *discovery}}
  - {apiVersion: v1, kind: Service, metadata: {name: steproute-router}, spec: {<<: *headless, selector: *router}}

  # What users call.
  - apiVersion: v1
    kind: Service
    metadata: {name: steproute}
    spec: {selector: *router, ports: [{name: https, port: 8080}, {name: grpc, port: 50051}]}

  # Each service is one thread, so it scales by replicas. These three are on every call's path.
  - apiVersion: autoscaling/v2
    kind: HorizontalPodAutoscaler
    metadata: {name: steproute-router}
    spec: &scaling
      scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: steproute-router}
      minReplicas: 2
      maxReplicas: 20
      metrics: [{type: Resource, resource: {name: cpu, target: {type: AverageValue, averageValue: 600m}}}]
  - apiVersion: autoscaling/v2
    kind: HorizontalPodAutoscaler
    metadata: {name: steproute-adapter}
    spec: {<<: *scaling, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: steproute-adapter}}
  - apiVersion: autoscaling/v2
    kind: HorizontalPodAutoscaler
    metadata: {name: steproute-classifier}
    spec: {<<: *scaling, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: steproute-classifier}}
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: steproute}
    spec: {maxUnavailable: 1, selector: {matchLabels: {app: steproute}}}
