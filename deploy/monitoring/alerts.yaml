# Prometheus rules for a scrape job named steproute.
groups:
  - name: steproute
    rules:
      - alert: SteprouteRouterDown
        expr: up{job="steproute"} == 0 or steproute_ready == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "The router {{ $labels.instance }} takes no calls."}
      - alert: SteprouteCallsFailing
        expr: >-
          sum(rate(steproute_calls_total{reason=~"unavailable|internal|provider_failed|provider_rate_limited"}[5m]))
          / sum(rate(steproute_calls_total[5m])) > 0.05
        for: 5m
        labels: {severity: page}
        annotations: {summary: "More than 5% of calls fail, through no fault of their callers."}
      - alert: SteprouteOverloaded
        expr: rate(steproute_refusals_total[5m]) > 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "The router {{ $labels.instance }} is refusing calls at one of its bounds."}
      - alert: SteprouteRecordsLagging
        expr: steproute_event_backlog_seconds > 300
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "Records wait on {{ $labels.instance }}. Calls stop when its log is full."}
      - alert: SteprouteFallingBack
        expr: >-
          sum by (provider) (rate(steproute_failed_attempts_total[10m]))
          / ignoring (provider) group_left sum(rate(steproute_calls_total[10m])) > 0.1
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "More than a tenth of calls try {{ $labels.provider }} in vain."}
      - alert: SteprouteConfigurationSplit
        expr: max(steproute_config_version) != min(steproute_config_version)
        for: 2m
        labels: {severity: ticket}
        annotations: {summary: "A router has an old configuration, and so may accept a revoked key."}
