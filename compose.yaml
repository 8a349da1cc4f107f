# A whole federation on one machine, on synthetic data. See docs/compose.md.
#
#   docker compose up                         leaves compose-result/report.html; Ctrl-C stops it
#   docker compose --profile fedavg up        also leaves compose-result/fedavg/report.html
#   docker compose up study                   runs the tutorial's study, into compose-result/study
#   docker compose up noisy                   clusters with differential privacy, into compose-result/noisy
#   docker compose --profile "*" down -v      forgets the keys and the journals
#
# The sites approve every ordinary study automatically (deploy/policy.toml), so no human is needed.
#
# Order: *-keys, then federate, then the members, then the analyst once they are healthy.
name: efdpc

x-container: &container
  image: efdpc:local
  pull_policy: never  # `federate` builds it, once, before any container is created
  init: true  # as PID 1, a process that is still starting would ignore SIGTERM
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-step: &step
  <<: *container
  network_mode: none

x-done: &done {condition: service_completed_successfully}
x-all-healthy: &all-healthy
  server: &healthy {condition: service_healthy}
  shuffler-1: *healthy
  shuffler-2: *healthy
  shuffler-3: *healthy
  north: *healthy
  south: *healthy
  east: *healthy

x-member: &member
  <<: *container
  depends_on: {federate: *done}
  restart: on-failure:3
  healthcheck:
    test: [CMD, efdpc, health]
    interval: 30s  # each check starts Python
    timeout: 20s
    start_period: 60s
    retries: 3

services:
  # 1. Each member makes its keys in its own volume, or keeps those there, and publishes its card.
  server-keys:
    <<: *step
    command: init server --role server --address server:7000 --cards /cards
    volumes: [server:/member, cards:/cards]
  shuffler-1-keys:
    <<: *step
    command: init shuffler-1 --role shuffler --address shuffler-1:7000 --cards /cards
    volumes: [shuffler-1:/member, cards:/cards]
  shuffler-2-keys:
    <<: *step
    command: init shuffler-2 --role shuffler --address shuffler-2:7000 --cards /cards
    volumes: [shuffler-2:/member, cards:/cards]
  shuffler-3-keys:
    <<: *step
    command: init shuffler-3 --role shuffler --address shuffler-3:7000 --cards /cards
    volumes: [shuffler-3:/member, cards:/cards]
  north-keys:
    <<: *step
    command: init north --role client --cards /cards
    volumes: [north:/member, cards:/cards]
  south-keys:
    <<: *step
    command: init south --role client --cards /cards
    volumes: [south:/member, cards:/cards]
  east-keys:
    <<: *step
    command: init east --role client --cards /cards
    volumes: [east:/member, cards:/cards]
  analyst-keys:
    <<: *step
    command: init analyst --role analyst --cards /cards
    volumes: [analyst:/member, cards:/cards]

  # 2. The cards become the federation file. No other service can write to it.
  federate:
    <<: *step
    build: {context: ., dockerfile: deploy/Dockerfile}
    command: federate /cards --out /federation/federation.json
    volumes: [cards:/cards:ro, federation:/federation]
    depends_on:
      server-keys: *done
      shuffler-1-keys: *done
      shuffler-2-keys: *done
      shuffler-3-keys: *done
      north-keys: *done
      south-keys: *done
      east-keys: *done
      analyst-keys: *done

  # 3. The members. The server and the shufflers listen on the address on their card, which is
  # their container's on this project's network. Clients only dial out. No port is published.
  server:
    <<: *member
    command: server
    volumes: [server:/member, federation:/federation:ro]
  shuffler-1:
    <<: *member
    command: shuffler
    volumes: [shuffler-1:/member, federation:/federation:ro]
  shuffler-2:
    <<: *member
    command: shuffler
    volumes: [shuffler-2:/member, federation:/federation:ro]
  shuffler-3:
    <<: *member
    command: shuffler
    volumes: [shuffler-3:/member, federation:/federation:ro]
  north:
    <<: *member
    command: client /data --policy /policy.toml
    volumes:
      - north:/member
      - federation:/federation:ro
      - ./deploy/data/north.csv:/data/north.csv:ro,z
      - ./deploy/policy.toml:/policy.toml:ro,z
  south:
    <<: *member
    command: client /data --policy /policy.toml
    volumes:
      - south:/member
      - federation:/federation:ro
      - ./deploy/data/south.csv:/data/south.csv:ro,z
      - ./deploy/policy.toml:/policy.toml:ro,z
  east:
    <<: *member
    command: client /data --policy /policy.toml
    volumes:
      - east:/member
      - federation:/federation:ro
      - ./deploy/data/east.csv:/data/east.csv:ro,z
      - ./deploy/policy.toml:/policy.toml:ro,z

  # 4. Docker makes a missing host folder as root's. This, the only kind of step that runs as root,
  # gives it to the checkout's owner, who can then delete it, and lets the image's group write there.
  result-folder: &result-folder
    <<: *step
    user: "0:0"
    cap_add: [CHOWN, FOWNER]
    entrypoint: [sh, -c]
    command:
      - >-
        chown $$(stat -c %u /compose.yaml):10001 /compose-result && chmod 775 /compose-result
        || echo "This mount keeps its own owner, as those of Colima and Lima do. Going on."
    volumes:
      - ./compose-result:/compose-result:z
      - ./compose.yaml:/compose.yaml:ro,z

  # 5. The job. On a later `up` it is the same job, so its result is fetched and no site sends more.
  analyst:
    <<: *container
    command: submit /job.toml --out compose-result
    volumes:
      - analyst:/member:ro
      - federation:/federation:ro
      - ./deploy/jobs/clustering.toml:/job.toml:ro,z
      - ./compose-result:/compose-result:z
    depends_on: {<<: *all-healthy, result-folder: *done}

  # 6. With the profile, the same analyst also trains a model with FedAvg, on the same federation.
  fedavg-folder:
    <<: *result-folder
    profiles: [fedavg]
    volumes:
      - ./compose-result/fedavg:/compose-result:z
      - ./compose.yaml:/compose.yaml:ro,z
    depends_on: {result-folder: *done}
  fedavg:
    <<: *container
    profiles: [fedavg]
    command: submit /job.toml --out compose-result/fedavg
    volumes:
      - analyst:/member:ro
      - federation:/federation:ro
      - ./deploy/jobs/fedavg.toml:/job.toml:ro,z
      - ./compose-result/fedavg:/compose-result/fedavg:z
    depends_on: {<<: *all-healthy, fedavg-folder: *done}

  # 7. With this profile, the analyst runs a whole study from Python.
  study-folder:
    <<: *result-folder
    profiles: [study]
    volumes:
      - ./compose-result/study:/compose-result:z
      - ./compose.yaml:/compose.yaml:ro,z
    depends_on: {result-folder: *done}
  study:
    <<: *container
    profiles: [study]
    entrypoint: [sh, -c]
    # It makes a folder for each step, which the checkout's owner must be able to delete.
    command: ["umask 0 && exec python /study.py compose-result/study"]
    volumes:
      - analyst:/member:ro
      - federation:/federation:ro
      - ./deploy/study.py:/study.py:ro,z
      - ./compose-result/study:/compose-result/study:z
    depends_on: {<<: *all-healthy, study-folder: *done}

  # 8. With this profile, the analyst clusters with noise, which each clinic charges to its budget.
  noisy-folder:
    <<: *result-folder
    profiles: [noisy]
    volumes:
      - ./compose-result/noisy:/compose-result:z
      - ./compose.yaml:/compose.yaml:ro,z
    depends_on: {result-folder: *done}
  noisy:
    <<: *container
    profiles: [noisy]
    command: submit /job.toml --out compose-result/noisy
    volumes:
      - analyst:/member:ro
      - federation:/federation:ro
      - ./deploy/jobs/noisy.toml:/job.toml:ro,z
      - ./compose-result/noisy:/compose-result/noisy:z
    depends_on: {<<: *all-healthy, noisy-folder: *done}

volumes:
  cards:
  federation:
  server:
  shuffler-1:
  shuffler-2:
  shuffler-3:
  north:
  south:
  east:
  analyst:
