apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "holdfast.name" . }}
  labels: {{- include "holdfast.labels" . | nindent 4 }}
data:
  start.sh: |
    {{- .Files.Get "files/start.sh" | nindent 4 }}
  holdfast.yaml: |
    {{- include "holdfast.settings" . | nindent 4 }}
  nats.conf: |
    include "passwords.conf"
    authorization {
      users: [
        {{- range $user, $permissions := .Values.users }}
        {user: {{ quote $user }}, password: ${{ $user }}_password, permissions: {{ toRawJson $permissions }}}
        {{- end }}
      ]
    }
    {{- if .Values.tlsSecret }}
    tls {
      cert_file: "/etc/holdfast/tls.crt"
      key_file: "/etc/holdfast/tls.key"
    }
    {{- end }}
    cluster {
      # Clients go through the Service, which knows the nodes that are ready.
      no_advertise: true
      {{- if .Values.tlsSecret }}
      tls {
        cert_file: "/etc/holdfast/tls.crt"
        key_file: "/etc/holdfast/tls.key"
        ca_file: "/etc/holdfast/ca.crt"
      }
      {{- end }}
    }
    {{- .Values.natsConfig | nindent 4 }}
