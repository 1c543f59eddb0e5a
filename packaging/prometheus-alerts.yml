# Prometheus rules for `gpumode metrics`. Name this file under rule_files in prometheus.yml.
groups:
  - name: gpumode
    rules:
      - alert: GpumodeFailing
        expr: gpumode_finding{level="fail"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails {{ $labels.signal }}{{ with $labels.pci }} on {{ . }}{{ end }}"
          description: Run gpumode check there for the cause and the remedy.

      # A hook at work, or a card that is cooling down, can be a warning for a moment.
      - alert: GpumodeWarning
        expr: gpumode_finding{level="warn"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} warns of {{ $labels.signal }}{{ with $labels.pci }} on {{ . }}{{ end }}"
          description: Run gpumode check there for the cause and the remedy.

      - alert: GpumodeCannotLook
        expr: gpumode_up == 0 or gpumode_check_level == 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "gpumode cannot judge {{ $labels.instance }}"

      # A card that is gone after a reboot is no finding unless expected_gpus is set.
      - alert: GpumodeFewerGpus
        expr: gpumode_gpus < max_over_time(gpumode_gpus[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is down to {{ $value }} GPUs"

      - alert: GpumodeHookFaults
        expr: increase(gpumode_faults_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A hook has had a fault on {{ $labels.instance }}"

      # node_exporter goes on serving the last file after the cron job has stopped.
      - alert: GpumodeMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~"(.*/)?gpumode.prom"} > 900
        labels: {severity: warning}
        annotations:
          summary: "gpumode's metrics on {{ $labels.instance }} are over 15 minutes old"
