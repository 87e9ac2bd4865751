{{/* A StatefulSet's name must leave room for its pods' suffixes. */}}
{{- define "holdfast.name" -}}
{{- ternary .Release.Name (printf "%s-holdfast" .Release.Name) (contains "holdfast" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "holdfast.secret" -}}
{{- .Values.existingSecret | default (include "holdfast.name" .) -}}
{{- end }}

{{- define "holdfast.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag }}
{{- end }}

{{- define "holdfast.domain" -}}
{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "holdfast.url" -}}
{{ if .Values.tlsSecret }}tls{{ else }}nats{{ end }}://{{ include "holdfast.name" . }}.{{ include "holdfast.domain" . }}:4222
{{- end }}

{{- define "holdfast.labels" -}}
app.kubernetes.io/name: holdfast
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "holdfast.nodeLabels" -}}
{{ include "holdfast.labels" . }}
app.kubernetes.io/component: node
{{- end }}

{{- define "holdfast.workerLabels" -}}
{{ include "holdfast.labels" . }}
app.kubernetes.io/component: worker
{{- end }}

{{/* What the pods of nodes and of workers have in common. */}}
{{- define "holdfast.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* The nodes' YAML file. */}}
{{- define "holdfast.settings" -}}
{{- $name := include "holdfast.name" . -}}
dir: /data/node
members:
{{- range $i := until (int .Values.nodes) }}
  {{ $name }}-{{ $i }}: {{ $name }}-{{ $i }}.{{ $name }}-peers.{{ include "holdfast.domain" $ }}:6222
{{- end }}
listen: ":4222"
peer-listen: ":6222"
http: ":8222"
nats-config: nats.conf
peer-secret-file: peer.secret
http-password-file: http.password
{{- if .Values.jetstream }}
jetstream: "on"
{{- end }}
{{- with .Values.settings }}
{{ toYaml . }}
{{- end }}
{{- end }}
