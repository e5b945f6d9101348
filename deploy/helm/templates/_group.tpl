{{/* The servers, or the followers. It takes `root`, `name`, `role`, `count` and `values`. */}}
{{- define "embedserve.group" -}}
{{- $root := .root -}}
{{- $all := $root.Values -}}
{{- $selector := printf "%s\napp.kubernetes.io/component: %s" (include "embedserve.selector" $root) .role -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .name }}
  labels: {{- include "embedserve.labels" $root | nindent 4 }}
data:
  config.yaml: | {{- toYaml .values.config | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .name }}
  labels: {{- include "embedserve.labels" $root | nindent 4 }}
spec:
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .name }}
  labels: {{- include "embedserve.labels" $root | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $selector | nindent 6 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .name }}
  labels: {{- include "embedserve.labels" $root | nindent 4 }}
spec:
  replicas: {{ .count }}
  serviceName: {{ include "embedserve.name" $root }}-pods
  # After an outage no server is ready without the others. Updates still go one pod at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .values.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .values.storage }}}
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
      annotations:
        embedserve/config: {{ toYaml .values.config | sha256sum | quote }}
        {{- range $key, $value := $all.podAnnotations }}
        {{ quote $key }}: {{ quote $value }}
        {{- end }}
    spec:
      {{- include "embedserve.pod" $root | nindent 6 }}
      terminationGracePeriodSeconds: {{ int $all.terminationGracePeriodSeconds }}
      {{- with $all.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson .values.nodeSelector }}
      tolerations: {{ toJson .values.tolerations }}
      {{- if .values.onePerNode }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- $selector | nindent 18 }}
      {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ .name }}}}
        {{- with $all.tls.secret }}
        - {name: tls, secret: {secretName: {{ quote . }}, defaultMode: 0440}}
        {{- end }}
        {{- with $all.etcd.tlsSecret }}
        - {name: etcd, secret: {secretName: {{ quote . }}, defaultMode: 0440}}
        {{- end }}
      containers:
        - name: embedserve
          {{- include "embedserve.container" $root | nindent 10 }}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_ADDRESS
              value: $(POD_NAME).{{ include "embedserve.domain" $root }}:50051
            {{- if not .values.gpus }}
            # The image asks for all of a node's GPUs.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            {{- end }}
          command: [embedserve]
          args:
            - --listen=0.0.0.0:50051
            - --data_dir=/data
            - --config=/etc/embedserve/config/config.yaml
            {{- if $all.etcd.endpoints }}
            - --etcd={{ join "," $all.etcd.endpoints }}
            - --cluster={{ $all.cluster.name | default (printf "%s.%s" $root.Release.Namespace $root.Release.Name) }}
            - --advertise=$(POD_ADDRESS)
            - --cells={{ int $all.cluster.cells }}
            - --replicas={{ int $all.cluster.replicas }}
            {{- end }}
            {{- if eq .role "follower" }}
            - --follow=followers
            {{- end }}
            {{- if $all.etcd.tlsSecret }}
            - --etcd_ca=/etc/embedserve/etcd/ca.crt
            - --etcd_cert=/etc/embedserve/etcd/tls.crt
            - --etcd_key=/etc/embedserve/etcd/tls.key
            {{- end }}
            {{- range include "embedserve.tlsFlags" $root | splitList " " | compact }}
            - {{ . }}
            {{- end }}
            {{- if $all.tls.mutual }}
            - --tls_client_ca=/etc/embedserve/tls/ca.crt
            {{- end }}
            {{- if $all.metrics.enabled }}
            - --metrics_listen=0.0.0.0:9464
            - --metrics_open={{ $all.metrics.open }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            {{- if $all.metrics.enabled }}
            - {name: metrics, containerPort: 9464}
            {{- end }}
          {{- $gpus := dict }}
          {{- with .values.gpus }}{{ $gpus = dict "limits" (dict "nvidia.com/gpu" .) }}{{ end }}
          resources: {{ merge $gpus .values.resources | toJson }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/embedserve/config}
            {{- if $all.tls.secret }}
            - {name: tls, mountPath: /etc/embedserve/tls}
            {{- end }}
            {{- if $all.etcd.tlsSecret }}
            - {name: etcd, mountPath: /etc/embedserve/etcd}
            {{- end }}
          {{- $health := include "embedserve.health" $root }}
          # A server is healthy once it has caught up. Until then no update takes the next pod.
          startupProbe:
            exec: {command: [sh, -c, {{ quote $health }}]}
            timeoutSeconds: 10
            periodSeconds: 2
            failureThreshold: {{ div $all.startupSeconds 2 }}
          readinessProbe:
            exec: {command: [sh, -c, {{ quote $health }}]}
            timeoutSeconds: 10
            periodSeconds: 5
            failureThreshold: 2
          # Any answer passes, or a long restore would be cut short.
          livenessProbe:
            exec: {command: [sh, -c, {{ print $health " 2>&1 | grep -e ^SERVING -e 'is not serving'" | quote }}]}
            timeoutSeconds: 10
            periodSeconds: 20
            failureThreshold: 6
          {{- if $all.etcd.endpoints }}
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ int $all.stopDelaySeconds | quote }}]}
          {{- end }}
{{- end }}
