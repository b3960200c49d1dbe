{{- /* Makes integers of the places in `.value` that `.kinds` names, if each still has the kind that was sent. */}}
{{- define "syncpod.dev/convert" }}
  {{- if not (kindIs "map" .kinds) }}
    {{- if eq (toString .kinds) (kindOf .value) }}{{ $_ := set . "value" (int64 .value) }}{{ end }}
  {{- else if kindIs "map" .value }}
    {{- range $key, $kinds := .kinds }}
      {{- if hasKey $.value $key }}
        {{- $inner := dict "kinds" $kinds "value" (get $.value $key) }}
        {{- template "syncpod.dev/convert" $inner }}
        {{- $_ := set $.value $key $inner.value }}
      {{- end }}
    {{- end }}
  {{- else if kindIs "slice" .value }}
    {{- $list := list }}
    {{- range $index, $item := .value }}
      {{- $inner := dict "kinds" (get $.kinds (toString $index)) "value" $item }}
      {{- template "syncpod.dev/convert" $inner }}
      {{- $list = append $list $inner.value }}
    {{- end }}
    {{- $_ := set . "value" $list }}
  {{- end }}
{{- end }}

{{- /* Each subchart has a copy of its parent's `global`. */}}
{{- define "syncpod.dev/convert-chart" }}
  {{- template "syncpod.dev/convert" (dict "kinds" .kinds "value" .chart.Values) }}
  {{- range $name, $chart := .chart.Subcharts }}
    {{- $kinds := mergeOverwrite (get $.kinds $name | default dict | deepCopy) (pick $.kinds "global") }}
    {{- template "syncpod.dev/convert-chart" (dict "kinds" $kinds "chart" $chart) }}
  {{- end }}
{{- end }}

{{- template "syncpod.dev/convert-chart" (dict "kinds" (fromJson KINDS) "chart" .) -}}
