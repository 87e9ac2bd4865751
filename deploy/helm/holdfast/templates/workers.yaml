{{- if .Values.workers.enabled }}
{{- $workers := .Values.workers }}
{{- if not (hasKey .Values.users $workers.user) }}
{{- fail (printf "workers.user is %q, which is not one of users" $workers.user) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "holdfast.name" . }}-workers
  labels: {{- include "holdfast.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "holdfast.workerLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "holdfast.workerLabels" . | nindent 8 }}
    spec:
      {{- include "holdfast.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ $workers.graceSeconds }}
      containers:
        - name: worker
          image: {{ $workers.image | default (include "holdfast.image" .) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            - holdfast
            - work
            - {{ quote $workers.queue }}
            - --group={{ $workers.group }}
            - --concurrency={{ $workers.concurrency }}
            - --server={{ include "holdfast.url" . }}
            - --user={{ $workers.user }}
            - --password-file=/etc/holdfast/password
            - --inbox-prefix=_INBOX.{{ $workers.user }}
            # Long enough for a changed password to reach every pod.
            - --timeout=2m
            {{- with .Values.settings.prefix }}
            - --prefix={{ . }}
            {{- end }}
            {{- if .Values.tlsSecret }}
            - --tls-ca=/etc/holdfast/ca.crt
            {{- end }}
            - --
            {{- toYaml $workers.command | nindent 12 }}
          resources: {{ toJson $workers.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: credentials, mountPath: /etc/holdfast, readOnly: true}
      volumes:
        - name: credentials
          projected:
            defaultMode: 0440
            sources:
              - secret:
                  name: {{ include "holdfast.secret" . }}
                  items: [{key: {{ $workers.user }}.password, path: password}]
              {{- with .Values.tlsSecret }}
              - secret:
                  name: {{ . }}
                  items: [{key: ca.crt, path: ca.crt}]
              {{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "holdfast.name" . }}-workers
  labels: {{- include "holdfast.labels" . | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "holdfast.name" . }}-workers}
  minReplicas: {{ $workers.min }}
  maxReplicas: {{ $workers.max }}
  metrics:
    # The sum of group_ready and group_in_flight. docs/deployment.md has the adapter's rule for it.
    - type: External
      external:
        metric:
          name: holdfast_jobs
          selector:
            matchLabels: {queue: {{ quote $workers.queue }}, group: {{ quote $workers.group }}}
        target: {type: AverageValue, averageValue: {{ quote $workers.jobsPerWorker }}}
{{- end }}
