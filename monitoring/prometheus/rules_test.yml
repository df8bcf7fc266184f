# promtool test rules rules_test.yml
rule_files: [rules.yml, alerts.yml]
group_eval_order: [keel-joins, keel-alerts]
evaluation_interval: 1m

tests:
  - name: a run stalls unless it steps, has long steps, has ended or cannot be seen
    interval: 1m
    input_series:
      - {series: 'keel_run_info{run="stuck",user="u",run_id="1",state="running"}', values: 1x40}
      - {series: 'keel_run_last_step_timestamp_seconds{run_id="1"}', values: 0+60x10 600x30}
      - {series: 'keel_run_info{run="well",run_id="2",state="running"}', values: 1x40}
      - {series: 'keel_run_last_step_timestamp_seconds{run_id="2"}', values: 0+60x40}
      - {series: 'keel_run_info{run="slow",run_id="3",state="running"}', values: 1x40}
      - {series: 'keel_run_last_step_timestamp_seconds{run_id="3"}', values: 0x40}
      - {series: 'keel_run_step_seconds{run_id="3",part="compute"}', values: 1200x40}
      - {series: 'keel_run_info{run="done",run_id="4",state="finished"}', values: 1x40}
      - {series: 'keel_run_info{run="unseen",run_id="5",state="running",instance="b"}', values: 1x40}
      - {series: 'keel_source_stale{source="runs",instance="b"}', values: 1x40}
    alert_rule_test:
      - {eval_time: 29m, alertname: KeelRunStalled}
      - eval_time: 31m
        alertname: KeelRunStalled
        exp_alerts:
          - exp_labels: {severity: critical, run: stuck, user: u, run_id: "1", state: running}
            exp_annotations: {summary: Run stuck of u has taken no step for at least 15 minutes.}
      - {eval_time: 9m, alertname: KeelSourceStale}
      - eval_time: 11m
        alertname: KeelSourceStale
        exp_alerts:
          - exp_labels: {severity: warning, source: runs, instance: b}
            exp_annotations: {summary: The exporter's source runs is stale; its log says why.}

  - name: three restarts of any causes are a loop, and two or old ones are not
    interval: 1m
    input_series:
      - {series: 'keel_run_restarts_total{run="a",user="u",cause="crash"}', values: 0x34 1x4 2x50}
      - {series: 'keel_run_restarts_total{run="a",user="u",cause="hang"}', values: 0x44 1x45}
    alert_rule_test:
      - {eval_time: 44m, alertname: KeelRestartLoop}
      - eval_time: 46m
        alertname: KeelRestartLoop
        exp_alerts:
          - exp_labels: {severity: critical, run: a, user: u}
            exp_annotations: {summary: Run a of u restarted 3 times in 30 minutes.}
      - {eval_time: 80m, alertname: KeelRestartLoop}

  - name: a checkpoint is stale by the run's own interval
    interval: 1m
    input_series:
      - {series: 'keel_run_info{run_id="1",state="running"}', values: 1x70}
      - {series: 'keel_run_unsaved_seconds{run="late",user="u",run_id="1"}', values: 0+60x70}
      - {series: 'keel_run_checkpoint_interval_seconds{run="late",user="u",run_id="1"}', values: 900x70}
      - {series: 'keel_run_info{run_id="2",state="running"}', values: 1x70}
      - {series: 'keel_run_unsaved_seconds{run_id="2"}', values: 20000x70}
      - {series: 'keel_run_checkpoint_interval_seconds{run_id="2"}', values: 21600x70}
      - {series: 'keel_run_info{run_id="3",state="running"}', values: 1x70}
      - {series: 'keel_run_unsaved_seconds{run="never",user="u",run_id="3"}', values: 0x50 18000x20}
      - {series: 'keel_run_info{run_id="4",state="failed"}', values: 1x70}
      - {series: 'keel_run_unsaved_seconds{run_id="4"}', values: 18000x70}
    alert_rule_test:
      - {eval_time: 49m, alertname: KeelCheckpointStale}
      - eval_time: 60m
        alertname: KeelCheckpointStale
        exp_alerts:
          - exp_labels: {severity: warning, run: late, user: u, run_id: "1"}
            exp_annotations: {summary: Run late of u has 1h 0m 0s of unsaved training.}
          - exp_labels: {severity: warning, run: never, user: u, run_id: "3"}
            exp_annotations: {summary: Run never of u has 5h 0m 0s of unsaved training.}

  - name: a job starves whatever the reason of the moment, unless its owner holds it
    interval: 1m
    input_series:
      - {series: 'keel_job_info{job_id="1",user="u",queue="gpu"}', values: 1x30}
      - {series: 'keel_job_wait_seconds{job_id="1",reason="priority"}', values: 86100+60x10 stale}
      - {series: 'keel_job_wait_seconds{job_id="1",reason="resources"}', values: _x11 86760+60x20}
      - {series: 'keel_job_info{job_id="2",user="u",queue="gpu"}', values: 1x30}
      - {series: 'keel_job_wait_seconds{job_id="2",reason="held"}', values: 200000x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: KeelJobStarved}
      - eval_time: 22m
        alertname: KeelJobStarved
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "1", user: u, queue: gpu}
            exp_annotations: {summary: Job 1 of u has waited for over a day in gpu.}

  - name: jobs get their own GPUs' and hosts' figures, also where they share them
    interval: 1m
    input_series:
      - {series: 'keel_job_info{job_id="1",user="u"}', values: 1x40}
      - {series: 'keel_job_gpu_info{job_id="1",host="a",gpu="0"}', values: 1x40}
      - {series: 'keel_job_gpu_info{job_id="1",host="b",gpu="0"}', values: 1x40}
      - {series: 'keel_job_gpu_info{job_id="1",host="b",gpu="1"}', values: 1x40}
      - {series: 'keel_job_host_info{job_id="1",host="a"}', values: 1x40}
      - {series: 'keel_job_info{job_id="2",user="v"}', values: 1x40}
      - {series: 'keel_job_gpu_info{job_id="2",host="a",gpu="0"}', values: 1x40}
      - {series: 'keel_job_host_info{job_id="2",host="a"}', values: 1x40}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{Hostname="a.site.org",gpu="0"}', values: 75x40}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{Hostname="a.site.org",gpu="1"}', values: 0x40}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{Hostname="a",gpu="0",cluster="elsewhere"}', values: 0x40}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{hostname="b",gpu="0"}', values: 0x40}
      - {series: 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{hostname="b",gpu="1"}', values: 0x40}
      - {series: 'node_uname_info{instance="x:9100",nodename="a.site.org"}', values: 1x40}
      - {series: 'node_cpu_seconds_total{instance="x:9100",cpu="0",mode="idle"}', values: 0+30x40}
      - {series: 'node_cpu_seconds_total{instance="x:9100",cpu="1",mode="idle"}', values: 0x40}
      - {series: 'node_infiniband_symbol_error_total{instance="x:9100",port="1"}', values: 0+60x40}
      - {series: 'node_infiniband_link_downed_total{instance="x:9100",port="1"}', values: 0+120x40}
    promql_expr_test:
      - expr: keel:job_gpu_busy:ratio * 1
        eval_time: 10m
        exp_samples: [{labels: '{job_id="1"}', value: 0.25}, {labels: '{job_id="2"}', value: 0.75}]
      - expr: keel:job_cpu_busy:ratio * 1
        eval_time: 10m
        exp_samples: [{labels: '{job_id="1"}', value: 0.75}, {labels: '{job_id="2"}', value: 0.75}]
      - expr: keel:job_infiniband_errors:rate5m * 1
        eval_time: 10m
        exp_samples: [{labels: '{job_id="1"}', value: 3}, {labels: '{job_id="2"}', value: 3}]
    alert_rule_test:
      - {eval_time: 29m, alertname: KeelAllocatedGpusIdle}
      - eval_time: 32m
        alertname: KeelAllocatedGpusIdle
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "1", user: u}
            exp_annotations: {summary: Job 1 of u has left 2 GPUs idle for 30 minutes.}

  - name: a job's storage is that of its hosts, on any file system, and servers do not count it again
    interval: 1m
    input_series:
      - {series: 'keel_job_host_info{job_id="1",host="a"}', values: 1x10}
      - {series: 'node_uname_info{instance="x:9100",nodename="a"}', values: 1x10}
      - {series: 'node_disk_read_bytes_total{instance="x:9100",device="nvme0n1"}', values: 0+60x10}
      - {series: 'gpfs_perf_read_bytes_total{instance="a.site.org:9303",fs="scratch"}', values: 0+120x10}
      - {series: 'gpfs_perf_write_bytes_total{instance="a.site.org:9303",fs="scratch"}', values: 0+240x10}
      - {series: 'lustre_read_bytes_total{instance="a:9169",component="client"}', values: 0+480x10}
      - {series: 'lustre_write_bytes_total{instance="b:9169",component="client"}', values: 0+960x10}
      - {series: 'lustre_write_bytes_total{instance="c:9169",component="ost"}', values: 0+960x10}
    promql_expr_test:
      - expr: keel:job_storage_bytes:rate5m * 1
        eval_time: 10m
        exp_samples: [{labels: '{job_id="1"}', value: 15}]
      - expr: sum(keel:host_storage_bytes:rate5m)
        eval_time: 10m
        exp_samples: [{labels: '{}', value: 31}]

  - name: the exporter is missed
    interval: 1m
    input_series:
      - {series: 'up{job="keel",instance="head:9853"}', values: 1 1 0x10}
    alert_rule_test:
      - {eval_time: 6m, alertname: KeelExporterDown}
      - eval_time: 8m
        alertname: KeelExporterDown
        exp_alerts:
          - exp_labels: {severity: critical, job: keel, instance: "head:9853"}
            exp_annotations: {summary: "The exporter at head:9853 does not answer."}
