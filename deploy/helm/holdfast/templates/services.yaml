apiVersion: v1
kind: Service
metadata:
  name: {{ include "holdfast.name" . }}
  labels: {{- include "holdfast.labels" . | nindent 4 }}
spec:
  selector: {{- include "holdfast.nodeLabels" . | nindent 4 }}
  ports:
    - {name: nats, port: 4222, targetPort: nats, appProtocol: tcp}
    - {name: http, port: 8222, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "holdfast.name" . }}-peers
  labels: {{- include "holdfast.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # No node is ready until it has reached the others.
  publishNotReadyAddresses: true
  selector: {{- include "holdfast.nodeLabels" . | nindent 4 }}
  ports:
    - {name: peers, port: 6222, targetPort: peers, appProtocol: tcp}
