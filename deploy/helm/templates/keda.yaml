{{- if .Values.keda.enabled }}
{{- $keda := .Values.keda }}
{{- if and $keda.cluster $keda.sentinelMaster }}
{{- fail "set either `keda.cluster` or `keda.sentinelMaster`" }}
{{- end }}
{{- $auth := dict "root" $ "name" "redis" }}
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "stretto.metadata" $auth | nindent 2 }}
spec:
  secretTargetRef:
    {{- range $parameter, $key := $keda.auth }}
    - {parameter: {{ quote $parameter }}, name: {{ quote $.Values.secret }}, key: {{ quote $key }}}
    {{- else }} []
    {{- end }}
{{- range $name, $pool := .Values.pools }}
{{- if $pool }}
{{- $part := dict "root" $ "name" $name }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "stretto.metadata" $part | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "stretto.name" $part | quote }}
  minReplicaCount: {{ dig "replicas" 1 $pool }}
  maxReplicaCount: {{ $pool.maxReplicas | default 10 }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: {{ $keda.scaleDownAfter }}
          policies:
            - {type: Pods, value: 1, periodSeconds: 60}
  triggers:
    {{- /* The last is the sorted set of the steps that the ledger holds back for fair turns. */}}
    {{- range $pattern := list "celery:%s" "celery:%s.bulk" "celery:%s.turns" "celery:%s.first" "celery:%s.last" "due:%s.held" }}
    - type: {{ if $keda.sentinelMaster }}redis-sentinel{{ else if $keda.cluster }}redis-cluster{{ else }}redis{{ end }}
      authenticationRef:
        name: {{ include "stretto.name" $auth | quote }}
      metadata:
        {{- $address := required "set `keda.address` to Redis's host:port" $keda.address | quote }}
        {{- if $keda.sentinelMaster }}
        addresses: {{ $address }}
        sentinelMaster: {{ quote $keda.sentinelMaster }}
        {{- else if $keda.cluster }}
        addresses: {{ $address }}
        {{- else }}
        address: {{ $address }}
        {{- end }}
        {{- if not $keda.cluster }}
        databaseIndex: {{ quote $keda.database }}
        {{- end }}
        enableTLS: {{ quote $keda.tls }}
        listName: {{ printf "{%s}:%s" $keda.hashTag (printf $pattern $name) | quote }}
        listLength: {{ $pool.concurrency | default 8 | quote }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
