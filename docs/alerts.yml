# Prometheus alerting rules for ebbkeep; see monitoring.md. A daemon on a standby raises no alert about tables.
groups:
  - name: ebbkeep
    rules:
      - alert: EbbkeepDown
        expr: up == 0 and on (job, instance) last_over_time(ebbkeep_build_info[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "ebbkeep on {{ $labels.instance }} does not answer"
          description: "Run `systemctl status ebbkeep` there."

      - alert: EbbkeepDatabaseDown
        expr: ebbkeep_database_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "ebbkeep on {{ $labels.instance }} cannot reach its database"
          description: "The reason is in `journalctl -u ebbkeep`."

      - alert: EbbkeepReloadFailed
        expr: ebbkeep_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "ebbkeep on {{ $labels.instance }} refused its new configuration"
          description: "It would not start with it either. Run `ebbkeep check`."

      - alert: EbbkeepRetentionBehind
        expr: >-
          ebbkeep_retention_overdue_seconds > 2 * 86400
          unless on (job, instance) ebbkeep_database_standby == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Retention of {{ $labels.table }} is more than two days behind"
          description: "Run `ebbkeep purge --dry-run` and `ebbkeep doctor`."

      - alert: EbbkeepQueueOld
        expr: >-
          ebbkeep_deferred_oldest_timestamp_seconds > 0
          and time() - ebbkeep_deferred_oldest_timestamp_seconds > 3600
          unless on (job, instance) ebbkeep_database_standby == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A late row for {{ $labels.table }} has waited more than an hour"
          description: "Run `ebbkeep drain` to see why."

      - alert: EbbkeepQueueFailing
        expr: >-
          ebbkeep_deferred_rows{state="failed"} > 0
          unless on (job, instance) ebbkeep_database_standby == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Late rows for {{ $labels.table }} have failed"
          description: "Run `ebbkeep drain --show-failed`, then retry or discard them."

      - alert: EbbkeepDriftWaiting
        expr: >-
          ebbkeep_drift_steps > 0
          unless on (job, instance) ebbkeep_database_standby == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.risk }} step for {{ $labels.table }} is waiting"
          description: "Read `ebbkeep ensure --dry-run`, then apply it or undo the edit."

      - alert: EbbkeepTableBlocked
        expr: >-
          ebbkeep_table_state{state="blocked"} == 1
          unless on (job, instance) ebbkeep_database_standby == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} is blocked"
          description: "`ebbkeep status` gives the fact and the remedy."

      - alert: EbbkeepNativeJobUnhealthy
        expr: >-
          ebbkeep_native_job_healthy == 0
          unless on (job, instance) ebbkeep_database_standby == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.policy }} job of {{ $labels.table }} is paused, failing or overdue"
          description: "Run `ebbkeep doctor`."

      - alert: EbbkeepAggregateStale
        expr: >-
          time() - ebbkeep_aggregate_last_refresh_timestamp_seconds > 26 * 3600
          unless on (job, instance) ebbkeep_database_standby == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.view }} has not been refreshed for more than a day"
          description: "Run `ebbkeep refresh` to see why."

      - alert: EbbkeepTaskFailing
        expr: >-
          increase(ebbkeep_task_runs_total{result="failure"}[1h]) > 0
          unless ignoring (result) increase(ebbkeep_task_runs_total{result="success"}[1h]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Every {{ $labels.task }} run for {{ $labels.table }} in the last hour failed"
          description: "The reason is in `journalctl -u ebbkeep`."

      - alert: EbbkeepPaused
        expr: >-
          ebbkeep_throttled{reason="paused"} == 1
          unless on (job, instance) ebbkeep_database_standby == 1
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "Deleting has been paused for a day, and tables are growing"
          description: "`ebbkeep status` says who paused it and why. End it with `ebbkeep resume`."

      - alert: EbbkeepTableMissing
        expr: >-
          ebbkeep_table_missing == 1
          unless on (job, instance) ebbkeep_database_standby == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} was renamed or dropped, so nothing ages it"
          description: "Declare it under its new name, or remove its section and run `ebbkeep forget`."

      - alert: EbbkeepLateWritesUncounted
        expr: >-
          increase(ebbkeep_aggregate_uncounted_writes_total[1d]) > 0
          unless on (job, instance) ebbkeep_database_standby == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Late writes are missing from {{ $labels.view }}"
          description: "Retention had already removed part of their bucket. Keep the source longer, or send rows sooner."

      - alert: EbbkeepClockJumped
        expr: >-
          ebbkeep_throttled{reason="clock"} == 1
          unless on (job, instance) ebbkeep_database_standby == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "ebbkeep does not believe the database's clock, and is not deleting"
          description: "Correct the clock. If it is right, accept it with `ebbkeep ensure`."

      - alert: EbbkeepPartitionsRunningOut
        expr: >-
          ebbkeep_partitions_ahead < 1
          unless on (job, instance) ebbkeep_database_standby == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} has no partition ready after the current one"
          description: "Run `ebbkeep ensure` to see what stops them being created."
