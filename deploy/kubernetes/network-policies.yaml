apiVersion: v1
kind: List
items:
  # The services reach each other, DNS and their stores, and nothing else.
  - apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    metadata: {name: steproute-mesh}
    spec:
      podSelector: &mesh {matchLabels: {app: steproute}}
      policyTypes: [Ingress, Egress]
      ingress:
        - {from: [{podSelector: *mesh}], ports: [{port: 50051}]}
      egress:
        - {to: [{podSelector: *mesh}], ports: [{port: 50051}]}
        - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
        # Kafka, PostgreSQL, ClickHouse in plain text and with TLS, and a trace collector.
        - ports: [{port: 9092}, {port: 5432}, {port: 8123}, {port: 8443}, {port: 4317}]

  - apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    metadata: {name: steproute-callers}
    spec:
      podSelector: {matchLabels: {app: steproute, service: router}}
      policyTypes: [Ingress]
      ingress:
        - ports: [{port: 8080}, {port: 50051}]

  # Only the adapter calls providers. Add the ports of your own model servers.
  - apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    metadata: {name: steproute-providers}
    spec:
      podSelector: {matchLabels: {app: steproute, service: adapter}}
      policyTypes: [Egress]
      egress:
        - ports: [{port: 443}]
