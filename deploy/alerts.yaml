# Example Prometheus rules. They expect the nodes to be scraped as the job "holdfast".
groups:
  - name: holdfast
    rules:
      - alert: HoldfastPartitionDown
        expr: max by (job, partition) (holdfast_partition_active) == 0
        for: 30s
        labels: {severity: page}
        annotations:
          summary: Partition {{ $labels.partition }} takes no puts. "holdfast status" says what it waits for.

      - alert: HoldfastNodeDown
        expr: up{job="holdfast"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: '{{ $labels.instance }} does not answer.'

      - alert: HoldfastNodeNotAvailable
        expr: holdfast_available == 0
        for: 10m
        labels: {severity: page}
        annotations:
          summary: '{{ $labels.node }} runs but is not available. Its /readyz says why.'

      - alert: HoldfastDiskFull
        expr: holdfast_disk_full == 1
        for: 1m
        labels: {severity: page}
        annotations:
          summary: '{{ $labels.node }} is down to its disk reserve. Consume, purge or add space.'

      - alert: HoldfastCertificateAboutToExpire
        expr: holdfast_certificate_expiry_timestamp_seconds - time() < 2 * 86400
        labels: {severity: page}
        annotations:
          summary: The {{ $labels.use }} certificate of {{ $labels.node }} has under two days left. Renew it, and reload.

      - alert: HoldfastCertificateExpiring
        expr: holdfast_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: ticket}
        annotations:
          summary: The {{ $labels.use }} certificate of {{ $labels.node }} has under two weeks left. Renew it, and reload.

      - alert: HoldfastReloadFailed
        expr: holdfast_reload_failed == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: '{{ $labels.node }} refused its new settings, and may not start with them. Its log has the cause.'

      - alert: HoldfastDiskFilling
        expr: predict_linear(holdfast_disk_free_bytes[1h], 4 * 3600) < 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: At this rate the disk of {{ $labels.node }} is full within four hours.

      - alert: HoldfastDegraded
        expr: max by (job) (holdfast_problems) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: The cluster is degraded. "holdfast status" says why.

      - alert: HoldfastZonesNotSpread
        expr: max by (job) (holdfast_zones_not_spread) == 1
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: The loss of one zone might stop the cluster. "holdfast status" says which zone, and why.

      - alert: HoldfastDiskDamage
        expr: increase(holdfast_replica_repaired_frames_total[1h]) > 0 or holdfast_replica_damaged_frames > 0
        labels: {severity: ticket}
        annotations:
          summary: '{{ $labels.node }} found damage in partition {{ $labels.partition }}. Its disk may be failing.'

      - alert: HoldfastReplicaFailing
        expr: increase(holdfast_replica_failures_total[15m]) > 2
        labels: {severity: ticket}
        annotations:
          summary: Partition {{ $labels.partition }} keeps failing on {{ $labels.node }}. Its log has the cause.

      - alert: HoldfastFrequentFailovers
        expr: max by (job, partition) (delta(holdfast_partition_lease[15m])) > 10
        labels: {severity: ticket}
        annotations:
          summary: Partition {{ $labels.partition }} keeps changing its primary.

      - alert: HoldfastSlowSyncs
        expr: histogram_quantile(0.99, rate(holdfast_sync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: The disk of {{ $labels.node }} is slow to sync.

      - alert: HoldfastBacklogAging
        expr: max by (job, queue, group) (holdfast_group_oldest_age_seconds unless holdfast_group_paused == 1) > 900
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: Group {{ $labels.group }} of {{ $labels.queue }} is over 15 minutes behind.

      - alert: HoldfastDeadMessages
        expr: max by (job, queue, group) (holdfast_group_dead) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: Group {{ $labels.group }} of {{ $labels.queue }} has dead messages.
