apiVersion: 1
providers:
  - name: keel
    folder: Keel
    type: file
    options:
      path: /var/lib/grafana/dashboards/keel
