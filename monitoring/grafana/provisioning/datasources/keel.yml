# Only for a Grafana that has no Prometheus yet: the dashboards can use any.
apiVersion: 1
datasources:
  - name: Keel
    uid: keel-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      timeInterval: 30s
