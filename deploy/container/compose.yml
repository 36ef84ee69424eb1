# Copy ../environment.example to ../environment and fill it in. PostgreSQL and the TLS proxy are your own.
x-reconcile: &reconcile
  image: reconcile
  env_file: ../environment
  init: true
  volumes:
    - data:/var/lib/reconcile

services:
  migrate:
    <<: *reconcile
    build:
      context: ../..
      dockerfile: deploy/container/Containerfile
    command: [migrate]

  web:
    <<: *reconcile
    restart: always
    ports: ["127.0.0.1:8000:8000"]
    depends_on: &migrated
      migrate: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health/ready')"]

  worker:
    <<: *reconcile
    restart: always
    command: [worker]
    stop_grace_period: 400s  # A worker may take its longest deadline (300 s) and 90 s more.
    depends_on: *migrated

volumes:
  data:
