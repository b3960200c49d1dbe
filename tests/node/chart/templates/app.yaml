apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
  labels: {version: "{{ .Values.version }}"}
spec:
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: app
          image: {{ .Values.image }}
          command:
            - sh
            - -ec
            - |
              wget -qO- {{ .Values.recorder }}/start/app/{{ .Values.version }}
              sleep 1
              wget -qO- {{ .Values.recorder }}/end/app/{{ .Values.version }}
              httpd -f -p 8080
          readinessProbe:
            tcpSocket: {port: 8080}
            periodSeconds: 1
