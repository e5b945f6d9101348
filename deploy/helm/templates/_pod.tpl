{{/* The parts of a pod that the servers and the draining job have in common. */}}

{{- define "embedserve.pod" -}}
automountServiceAccountToken: false
# A Service's variables could be taken for settings, which are named EMBEDSERVE_* too.
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* It ends within `env`. */}}
{{- define "embedserve.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
envFrom:
  - secretRef: {name: {{ include "embedserve.tokenSecret" . | quote }}}
env:
  # gRPC's own resolver waits for DNS even for a name in /etc/hosts, so probes would fail with DNS.
  - {name: GRPC_DNS_RESOLVER, value: native}
{{- end }}

{{/* The server and embedctl take the same flags. */}}
{{- define "embedserve.tlsFlags" -}}
{{- if .Values.tls.secret -}}
--tls_ca=/etc/embedserve/tls/ca.crt --tls_cert=/etc/embedserve/tls/tls.crt --tls_key=/etc/embedserve/tls/tls.key
{{- end -}}
{{- end }}

{{/*
Kubernetes's own gRPC probe cannot speak TLS, and it does not expand a pod's name in a command.
That name is in the pod's /etc/hosts, so the probe does not depend on DNS.
*/}}
{{- define "embedserve.health" -}}
embedctl --server=$POD_ADDRESS {{ include "embedserve.tlsFlags" . }} --timeout=8s health
{{- end }}
