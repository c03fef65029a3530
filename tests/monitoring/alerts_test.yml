# For `promtool test rules`. In each case instance `bad` must alert, after the delay; the others must not.
rule_files: [../../docs/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="bad"}', values: '1 0x200'}
      - {series: 'ebbkeep_build_info{instance="bad"}', values: '1 stale'}
      - {series: 'up{instance="good"}', values: '0x200'}
    alert_rule_test:
      - {alertname: EbbkeepDown, eval_time: 4m}
      - alertname: EbbkeepDown
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: "ebbkeep on bad does not answer"
              description: "Run `systemctl status ebbkeep` there."

  - interval: 1m
    input_series:
      - {series: 'ebbkeep_database_up{instance="bad"}', values: '0x200'}
      - {series: 'ebbkeep_database_up{instance="good"}', values: '0 0 1x200'}
    alert_rule_test:
      - {alertname: EbbkeepDatabaseDown, eval_time: 4m}
      - alertname: EbbkeepDatabaseDown
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: "ebbkeep on bad cannot reach its database"
              description: "The reason is in `journalctl -u ebbkeep`."

  - interval: 1m
    input_series:
      - {series: 'ebbkeep_config_last_reload_successful{instance="bad"}', values: '0x200'}
      - {series: 'ebbkeep_config_last_reload_successful{instance="good"}', values: '0 1x200'}
    alert_rule_test:
      - {alertname: EbbkeepReloadFailed, eval_time: 4m}
      - alertname: EbbkeepReloadFailed
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: "ebbkeep on bad refused its new configuration"
              description: "It would not start with it either. Run `ebbkeep check`."

  - interval: 1m
    input_series:
      - {series: 'ebbkeep_retention_overdue_seconds{instance="bad",table="t"}', values: '200000x200'}
      - {series: 'ebbkeep_retention_overdue_seconds{instance="good",table="t"}', values: '86400x200'}
      - {series: 'ebbkeep_retention_overdue_seconds{instance="standby",table="t"}', values: '200000x200'}
      - {series: 'ebbkeep_database_standby{instance="standby"}', values: '1x200'}
    alert_rule_test:
      - {alertname: EbbkeepRetentionBehind, eval_time: 4m}
      - alertname: EbbkeepRetentionBehind
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, table: t}
            exp_annotations:
              summary: "Retention of t is more than two days behind"
              description: "Run `ebbkeep purge --dry-run` and `ebbkeep doctor`."

  - interval: 1m
    input_series:
      - {series: 'ebbkeep_deferred_oldest_timestamp_seconds{instance="bad",table="t"}', values: '1x200'}
      - {series: 'ebbkeep_deferred_oldest_timestamp_seconds{instance="good",table="t"}', values: '0x200'}
      - {series: 'ebbkeep_deferred_oldest_timestamp_seconds{instance="good",table="moving"}', values: '1+60x200'}
      - {series: 'ebbkeep_deferred_oldest_timestamp_seconds{instance="standby",table="t"}', values: '1x200'}
      - {series: 'ebbkeep_database_standby{instance="standby"}', values: '1x200'}
    alert_rule_test:
      - {alertname: EbbkeepQueueOld, eval_time: 4m}
      - alertname: EbbkeepQueueOld
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, table: t}
            exp_annotations:
              summary: "A late row for t has waited more than an hour"
              description: "Run `ebbkeep drain` to see why."

  - interval: 1m
    input_series:
      - {series: 'ebbkeep_deferred_rows{instance="bad",table="t",state="failed"}', values: '3x200'}
      - {series: 'ebbkeep_deferred_rows{instance="good",table="t",state="failed"}', values: '0x200'}
      - {series: 'ebbkeep_deferred_rows{instance="good",table="t",state="pending"}', values: '9x200'}
      - {series: 'ebbkeep_deferred_rows{instance="standby",table="t",state="failed"}', values: '3x200'}
      - {series: 'ebbkeep_database_standby{instance="standby"}', values: '1x200'}
    alert_rule_test:
      - {alertname: EbbkeepQueueFailing, eval_time: 4m}
      - alertname: EbbkeepQueueFailing
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, table: t, state: failed}
            exp_annotations:
              summary: "Late rows for t have failed"
              description: "Run `ebbkeep drain --show-failed`, then retry or discard them."

  - interval: 1m
    input_series:
      - {series: 'ebbkeep_drift_steps{instance="bad",table="t",risk="destructive"}', values: '1x200'}
      - {series: 'ebbkeep_drift_steps{instance="good",table="t",risk="safe"}', values: '1x10 0x190'}
      - {series: 'ebbkeep_drift_steps{instance="standby",table="t",risk="destructive"}', values: '1x200'}
      - {series: 'ebbkeep_database_standby{instance="standby"}', values: '1x200'}
    alert_rule_test:
      - {alertname: EbbkeepDriftWaiting, eval_time: 4m}
      - alertname: EbbkeepDriftWaiting
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, table: t, risk: destructive}
            exp_annotations:
              summary: "A destructive step for t is waiting"
              description: "Read `ebbkeep ensure --dry-run`, then apply it or undo the edit."

  - interval: 1m
    input_series:
      - {series: 'ebbkeep_table_state{instance="bad",table="t",state="blocked"}', values: '1x200'}
      - {series: 'ebbkeep_table_state{instance="good",table="t",state="blocked"}', values: '0x200'}
      - {series: 'ebbkeep_table_state{instance="good",table="t",state="ok"}', values: '1x200'}
      - {series: 'ebbkeep_table_state{instance="standby",table="t",state="blocked"}', values: '1x200'}
      - {series: 'ebbkeep_database_standby{instance="standby"}', values: '1x200'}
    alert_rule_test:
      - {alertname: EbbkeepTableBlocked, eval_time: 4m}
      - alertname: EbbkeepTableBlocked
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, table: t, state: blocked}
            exp_annotations:
              summary: "t is blocked"
              description: "`ebbkeep status` gives the fact and the remedy."

  - interval: 1m
    input_series:
      - {series: 'ebbkeep_native_job_healthy{instance="bad",table="t",policy="retention"}', values: '0x200'}
      - {series: 'ebbkeep_native_job_healthy{instance="good",table="t",policy="retention"}', values: '1x200'}
      - {series: 'ebbkeep_native_job_healthy{instance="standby",table="t",policy="retention"}', values: '0x200'}
      - {series: 'ebbkeep_database_standby{instance="standby"}', values: '1x200'}
    alert_rule_test:
      - {alertname: EbbkeepNativeJobUnhealthy, eval_time: 4m}
      - alertname: EbbkeepNativeJobUnhealthy
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, table: t, policy: retention}
            exp_annotations:
              summary: "The retention job of t is paused, failing or overdue"
              description: "Run `ebbkeep doctor`."

  - interval: 1m
    input_series:
      - {series: 'ebbkeep_aggregate_last_refresh_timestamp_seconds{instance="bad",view="v"}', values: '-100000x200'}
      - {series: 'ebbkeep_aggregate_last_refresh_timestamp_seconds{instance="good",view="v"}', values: '-80000x200'}
      - {series: 'ebbkeep_aggregate_last_refresh_timestamp_seconds{instance="standby",view="v"}', values: '-100000x200'}
      - {series: 'ebbkeep_database_standby{instance="standby"}', values: '1x200'}
    alert_rule_test:
      - {alertname: EbbkeepAggregateStale, eval_time: 4m}
      - alertname: EbbkeepAggregateStale
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, view: v}
            exp_annotations:
              summary: "v has not been refreshed for more than a day"
              description: "Run `ebbkeep refresh` to see why."

  - interval: 1m
    input_series:
      - {series: 'ebbkeep_task_runs_total{instance="bad",table="t",task="drain",result="failure"}', values: '0+1x200'}
      - {series: 'ebbkeep_task_runs_total{instance="bad",table="t",task="drain",result="success"}', values: '5x200'}
      - {series: 'ebbkeep_task_runs_total{instance="good",table="t",task="drain",result="failure"}', values: '0+1x200'}
      - {series: 'ebbkeep_task_runs_total{instance="good",table="t",task="drain",result="success"}', values: '0+1x200'}
    alert_rule_test:
      - {alertname: EbbkeepTaskFailing, eval_time: 4m}
      - alertname: EbbkeepTaskFailing
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, table: t, task: drain, result: failure}
            exp_annotations:
              summary: "Every drain run for t in the last hour failed"
              description: "The reason is in `journalctl -u ebbkeep`."

  - interval: 1m
    input_series:
      - {series: 'ebbkeep_throttled{instance="bad",reason="paused"}', values: '1x1600'}
      - {series: 'ebbkeep_throttled{instance="good",reason="paused"}', values: '1x600 0x1000'}
      - {series: 'ebbkeep_throttled{instance="good",reason="window"}', values: '1x1600'}
    alert_rule_test:
      - {alertname: EbbkeepPaused, eval_time: 23h}
      - alertname: EbbkeepPaused
        eval_time: 25h
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, reason: paused}
            exp_annotations:
              summary: "Deleting has been paused for a day, and tables are growing"
              description: "`ebbkeep status` says who paused it and why. End it with `ebbkeep resume`."

  - interval: 1m
    input_series:
      - {series: 'ebbkeep_table_missing{instance="bad",table="t"}', values: '1x200'}
      - {series: 'ebbkeep_table_missing{instance="good",table="t"}', values: '1 1 0x200'}
    alert_rule_test:
      - {alertname: EbbkeepTableMissing, eval_time: 4m}
      - alertname: EbbkeepTableMissing
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, table: t}
            exp_annotations:
              summary: "t was renamed or dropped, so nothing ages it"
              description: "Declare it under its new name, or remove its section and run `ebbkeep forget`."

  - interval: 1m
    input_series:
      - {series: 'ebbkeep_aggregate_uncounted_writes_total{instance="bad",view="v"}', values: '0x10 3x200'}
      - {series: 'ebbkeep_aggregate_uncounted_writes_total{instance="good",view="v"}', values: '3x200'}
    alert_rule_test:
      - {alertname: EbbkeepLateWritesUncounted, eval_time: 4m}
      - alertname: EbbkeepLateWritesUncounted
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, view: v}
            exp_annotations:
              summary: "Late writes are missing from v"
              description: "Retention had already removed part of their bucket. Keep the source longer, or send rows sooner."

  - interval: 1m
    input_series:
      - {series: 'ebbkeep_throttled{instance="bad",reason="clock"}', values: '1x200'}
      - {series: 'ebbkeep_throttled{instance="good",reason="clock"}', values: '1 0x200'}
    alert_rule_test:
      - {alertname: EbbkeepClockJumped, eval_time: 4m}
      - alertname: EbbkeepClockJumped
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, reason: clock}
            exp_annotations:
              summary: "ebbkeep does not believe the database's clock, and is not deleting"
              description: "Correct the clock. If it is right, accept it with `ebbkeep ensure`."

  - interval: 1m
    input_series:
      - {series: 'ebbkeep_partitions_ahead{instance="bad",table="t"}', values: '0x200'}
      - {series: 'ebbkeep_partitions_ahead{instance="good",table="t"}', values: '1x200'}
    alert_rule_test:
      - {alertname: EbbkeepPartitionsRunningOut, eval_time: 4m}
      - alertname: EbbkeepPartitionsRunningOut
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, table: t}
            exp_annotations:
              summary: "t has no partition ready after the current one"
              description: "Run `ebbkeep ensure` to see what stops them being created."
