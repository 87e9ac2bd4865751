{{- if not .Values.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "holdfast.name" .)).data | default dict }}
{{- $keys := list "peer.secret" "http.password" }}
{{- range $user, $_ := .Values.users }}
{{- $keys = append $keys (printf "%s.password" $user) }}
{{- end }}
{{- $secrets := dict "http.user" "holdfast" }}
{{- range $keys }}
{{- $_ := set $secrets . (get $kept . | b64dec | trim | default (randAlphaNum 32)) }}
{{- end }}
{{- $passwords := "" }}
{{- range $user, $_ := .Values.users }}
{{- $passwords = printf "%s%s_password: %q\n" $passwords $user (get $secrets (printf "%s.password" $user)) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "holdfast.name" . }}
  labels: {{- include "holdfast.labels" . | nindent 4 }}
data:
  passwords.conf: {{ b64enc $passwords }}
  {{- range $key, $secret := $secrets }}
  {{ $key }}: {{ b64enc $secret }}
  {{- end }}
{{- end }}
