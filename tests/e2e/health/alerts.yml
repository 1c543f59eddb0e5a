# For `promtool test rules`. The node "well" must never alert.
rule_files: [../../../packaging/prometheus-alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'gpumode_finding{instance="n1",pci="0000:3b:00.0",signal="xid_79",level="fail"}', values: 1x30}
      - {series: 'gpumode_finding{instance="n2",signal="doubt",level="warn"}', values: 1x30}
      - {series: 'gpumode_finding{instance="well",signal="temperature",level="warn"}', values: _x17 1x5}
      - {series: 'gpumode_up{instance="n3"}', values: 0x30}
      - {series: 'gpumode_check_level{instance="n3"}', values: 3x30}
      - {series: 'gpumode_up{instance="n4"}', values: 1x30}
      - {series: 'gpumode_check_level{instance="n4"}', values: 3x30}
      - {series: 'gpumode_up{instance="well"}', values: 1x30}
      - {series: 'gpumode_check_level{instance="well"}', values: 0x30}
      - {series: 'gpumode_gpus{instance="n1"}', values: 8x5 7x25}
      - {series: 'gpumode_gpus{instance="well"}', values: 4x5 8x25}
      - {series: 'gpumode_faults_total{instance="n1"}', values: 0x10 1x20}
      - {series: 'gpumode_faults_total{instance="well"}', values: 3x10 0x20}
      - {series: 'node_textfile_mtime_seconds{instance="n5",file="/var/lib/gpumode.prom"}', values: 0x30}
      - {series: 'node_textfile_mtime_seconds{instance="well",file="gpumode.prom"}', values: 0+60x30}
    alert_rule_test:
      - {eval_time: 1m, alertname: GpumodeFailing, exp_alerts: []}
      - eval_time: 20m
        alertname: GpumodeFailing
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, pci: "0000:3b:00.0", signal: xid_79, level: fail}
            exp_annotations:
              summary: n1 fails xid_79 on 0000:3b:00.0
              description: Run gpumode check there for the cause and the remedy.
      - eval_time: 20m
        alertname: GpumodeWarning
        exp_alerts:
          - exp_labels: {severity: warning, instance: n2, signal: doubt, level: warn}
            exp_annotations:
              summary: n2 warns of doubt
              description: Run gpumode check there for the cause and the remedy.
      - eval_time: 20m
        alertname: GpumodeCannotLook
        exp_alerts:
          - exp_labels: {severity: warning, instance: n3}
            exp_annotations: {summary: gpumode cannot judge n3}
          - exp_labels: {severity: warning, instance: n4}
            exp_annotations: {summary: gpumode cannot judge n4}
      - eval_time: 20m
        alertname: GpumodeFewerGpus
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1}
            exp_annotations: {summary: n1 is down to 7 GPUs}
      - eval_time: 20m
        alertname: GpumodeHookFaults
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1}
            exp_annotations: {summary: A hook has had a fault on n1}
      - eval_time: 20m
        alertname: GpumodeMetricsStale
        exp_alerts:
          - exp_labels: {severity: warning, instance: n5, file: /var/lib/gpumode.prom}
            exp_annotations: {summary: gpumode's metrics on n5 are over 15 minutes old}
