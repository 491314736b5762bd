# For Prometheus's `rule_files`, with the hosts in a job named fcfaas. docs/monitoring.md has the remedies.
groups:
  - name: fcfaas
    rules:
      - alert: FcfaasDown
        expr: up{job="fcfaas"} == 0
        for: 2m
      - alert: FcfaasLosesRequests
        expr: sum by (instance) (rate(fcfaas_failures_total{cause="host"}[5m])) > 0
        for: 10m
      - alert: FcfaasThrottles
        expr: rate(fcfaas_failures_total{cause="throttled"}[5m]) > 0
        for: 15m
      - alert: FcfaasKeepsFailedEvents
        expr: fcfaas_events{state="failed"} > 0
        for: 5m
      - alert: FcfaasCannotDeliver
        expr: rate(fcfaas_failed_deliveries_total[10m]) > 0
        for: 15m
      - alert: FcfaasQueueStopped
        expr: fcfaas_queue_stopped == 1
        for: 5m
      - alert: FcfaasScheduleFails
        expr: fcfaas_schedule_failing == 1
        for: 5m
      - alert: FcfaasShortOfMemory
        expr: avg_over_time(fcfaas_budget_wanted_bytes[5m]) > 0
        for: 15m
      - alert: FcfaasShortOfDisk
        expr: fcfaas_disk_free_bytes < 2e9
        for: 5m
      - alert: FcfaasBucketUnreachable
        expr: fcfaas_bucket_reachable == 0
        for: 5m
      - alert: FcfaasHostsCannotTalk
        expr: fcfaas_cluster_silent_hosts > 0
        for: 5m
