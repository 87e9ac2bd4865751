{{- if .Values.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "holdfast.name" . }}
  labels: {{- include "holdfast.labels" . | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "holdfast.nodeLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      basicAuth:
        username: {name: {{ include "holdfast.secret" . }}, key: http.user}
        password: {name: {{ include "holdfast.secret" . }}, key: http.password}
{{- end }}
