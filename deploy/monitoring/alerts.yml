# Prometheus alert rules for embedserve. docs/monitoring.md says what to do about each.
groups:
  - name: embedserve
    rules:
      - alert: EmbedserveDown
        # It needs no name for the job: the target has been one of ours within the day.
        expr: up == 0 and on (job, instance) last_over_time(embedserve_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: EmbedserveNotServing
        expr: embedserve_serving == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} runs, but does not serve."
      - alert: EmbedserveWritesRefused
        expr: max by (job, instance) (embedserve_log_failed) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} could not sync its log, and takes no writes."
      - alert: EmbedserveInternalErrors
        expr: >-
          sum by (job, instance) (increase(embedserve_errors_total{code=~"INTERNAL|DATA_LOSS"}[10m]))
          > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has met a failed disk or a damaged file."
      - alert: EmbedserveGpuFailed
        expr: embedserve_gpu_failed == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has restarted for a failed GPU."
      - alert: EmbedserveShedding
        expr: >-
          sum by (job, instance) (rate(embedserve_errors_total{code="RESOURCE_EXHAUSTED"}[5m]))
          / sum by (job, instance) (rate(embedserve_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses over 1% of its requests for want of room."
      - alert: EmbedserveSlowQueue
        expr: >-
          histogram_quantile(0.99, sum by (job, instance, le)
          (rate(embedserve_request_queue_seconds_bucket{method=~"Lookup|Sample"}[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of reads wait 250 ms in the queue of {{ $labels.instance }}."
      - alert: EmbedserveSlowDisk
        expr: >-
          histogram_quantile(0.99, sum by (job, instance, le)
          (rate(embedserve_log_sync_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the log's syncs take 500 ms on {{ $labels.instance }}."
      - alert: EmbedserveMemoryNearlyFull
        expr: >-
          embedserve_memory_used_bytes{budget="tables"} / embedserve_memory_limit_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Tables have over 90% of their host memory on {{ $labels.instance }}."
      - alert: EmbedserveReplicaBehind
        expr: max by (job, instance) (embedserve_replica_lag_seconds) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has rows that are over 30 s old."
