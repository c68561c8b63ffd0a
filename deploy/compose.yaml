# deploy/make-secrets.sh deploy/secrets && docker compose -f deploy/compose.yaml up --build --detach
name: phenosift

x-container: &container
  image: phenosift:0.2.0
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-server: &server
  <<: *container
  stop_grace_period: 30s
  mem_limit: 8g
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9090/readyz')"]
    interval: 10s
    start_period: 60s

x-settings: &settings
  PHENOSIFT_WORKSPACE: /data/workspace
  PHENOSIFT_LISTEN: 0.0.0.0:50051
  PHENOSIFT_MONITOR: 127.0.0.1:9090
  PHENOSIFT_TOKENS_FILE: /secrets/tokens
  PHENOSIFT_TLS_CA: /secrets/ca.crt
  PHENOSIFT_TLS_CERTIFICATE: /secrets/tls.crt
  PHENOSIFT_TLS_KEY: /secrets/tls.key
  # Docker passes its own proxy settings to containers, and gRPC and the health check would use them.
  no_proxy: &direct 127.0.0.1,phenosift-selection,phenosift-patterns

services:
  phenosift-selection:
    <<: *server
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [phenosift, serve, selection]
    environment: *settings
    ports: ["127.0.0.1:50051:50051"]
    volumes: ["selection:/data", "./secrets/selection:/secrets:ro"]

  phenosift-patterns:
    <<: *server
    pull_policy: never
    depends_on: [phenosift-selection]
    command: [phenosift, serve, patterns]
    environment:
      <<: *settings
      PHENOSIFT_SELECTION: phenosift-selection:50051
      PHENOSIFT_PEER_TOKEN_FILE: /secrets/token
    ports: ["127.0.0.1:50052:50051"]
    volumes: ["patterns:/data", "./secrets/patterns:/secrets:ro"]

  backup:
    <<: *container
    profiles: [tools]
    restart: "no"
    command: [sh, -c, "PHENOSIFT_TOKEN=$$(cat /secrets/token) phenosift backup /backups --keep 14"]
    environment:
      PHENOSIFT_SELECTION: phenosift-selection:50051
      PHENOSIFT_PATTERNS: phenosift-patterns:50051
      PHENOSIFT_TLS_CA: /secrets/ca.crt
      no_proxy: *direct
    volumes: ["backups:/backups", "./secrets/backup:/secrets:ro"]

volumes:
  selection:
  patterns:
  backups:
