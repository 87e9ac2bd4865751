apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "holdfast.name" . }}
  labels: {{- include "holdfast.labels" . | nindent 4 }}
spec:
  serviceName: {{ include "holdfast.name" . }}-peers
  replicas: {{ .Values.nodes }}
  # A cluster is founded only when all of its members are up. Updates still take one pod at a time.
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels: {{- include "holdfast.nodeLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "holdfast.nodeLabels" . | nindent 8 }}
      annotations:
        checksum/settings: {{ print (include "holdfast.settings" .) .Values.natsConfig | sha256sum }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "holdfast.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: 15
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        {{- range $key, $otherwise := dict "topology.kubernetes.io/zone" .Values.zoneSpread "kubernetes.io/hostname" "DoNotSchedule" }}
        - topologyKey: {{ $key }}
          maxSkew: 1
          whenUnsatisfiable: {{ $otherwise }}
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels: {{- include "holdfast.nodeLabels" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: holdfast
          image: {{ include "holdfast.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [sh, /etc/holdfast/start.sh, {{ quote .Values.reloadSeconds }}]
          env:
            - name: HOLDFAST_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            # This is empty, and the node has no zone, unless the cluster copies the label from the machine.
            - name: HOLDFAST_ZONE
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}
          ports:
            - {name: nats, containerPort: 4222}
            - {name: peers, containerPort: 6222}
            - {name: http, containerPort: 8222}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: settings, mountPath: /etc/holdfast, readOnly: true}
      volumes:
        # One volume, so that Kubernetes replaces all of the files in one step.
        - name: settings
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: {{ include "holdfast.name" . }}}
              - secret:
                  name: {{ include "holdfast.secret" . }}
                  items:
                    {{- range list "passwords.conf" "peer.secret" "http.password" }}
                    - {key: {{ . }}, path: {{ . }}}
                    {{- end }}
              {{- with .Values.tlsSecret }}
              - secret: {name: {{ . }}}
              {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.storage.size }}}
