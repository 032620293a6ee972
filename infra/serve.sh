#!/bin/sh
# Runs one server in the foreground: s3, prefect or mlflow. compose.yaml and stack.py both use it.
# Secrets come from the environment and never appear as arguments, where ps would show them.
set -eu
umask 077
: "${BIND:?}" "${PORT:?}" "${STATE:?}"
mkdir -p "$STATE"
cd "$STATE"
export DO_NOT_TRACK=1

case "$1" in
s3)
    : "${AWS_ACCESS_KEY_ID:?}" "${AWS_SECRET_ACCESS_KEY:?}" "${SIGNING_KEY:?}"
    # Without these, the filer and the volumes would hand out the same files to anyone.
    export WEED_JWT_SIGNING_KEY="$SIGNING_KEY" WEED_JWT_SIGNING_READ_KEY="$SIGNING_KEY"
    export WEED_JWT_FILER_SIGNING_KEY="$SIGNING_KEY" WEED_JWT_FILER_SIGNING_READ_KEY="$SIGNING_KEY"
    if [ -n "${INNER_CERTIFICATE:-}" ]; then
        # gRPC takes no signing key, so its ports demand this certificate of every caller.
        export WEED_GRPC_CA="$INNER_CERTIFICATE"
        for part in MASTER VOLUME FILER S3 CLIENT; do
            export "WEED_GRPC_${part}_CERT=$INNER_CERTIFICATE" "WEED_GRPC_${part}_KEY=$INNER_CERTIFICATE"
        done
    fi
    # shellcheck disable=SC2086
    set -- ${INNER_PORTS:-9333 19333 8080 18080 8888 18888 18333}
    exec weed server -dir=. -disableHttp -ip=127.0.0.1 -ip.bind=127.0.0.1 \
        -master.telemetry=false -master.volumeSizeLimitMB=1024 -master.port="$1" \
        -master.port.grpc="$2" -volume.port="$3" -volume.port.grpc="$4" -volume.max=0 \
        -volume.preStopSeconds=0 -filer.port="$5" -filer.port.grpc="$6" \
        -filer.localSocket="$PWD/filer.sock" -s3 -s3.ip.bind="$BIND" -s3.port="$PORT" \
        -s3.port.grpc="$7" -s3.port.iceberg=0 -s3.localSocket="$PWD/s3.sock"
    ;;
prefect)
    : "${PGHOST:?}" "${PGPORT:?}" "${PGPASSWORD:?}" "${PREFECT_API_AUTH_STRING:?}"
    export PREFECT_SERVER_API_AUTH_STRING="$PREFECT_API_AUTH_STRING"
    export PREFECT_SERVER_DATABASE_CONNECTION_URL="postgresql+asyncpg://carscope@$PGHOST:$PGPORT/prefect"
    export PREFECT_HOME="$PWD" PREFECT_SERVER_UI_STATIC_DIRECTORY="$PWD/ui"
    export PREFECT_SERVER_UI_API_URL=/api PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS="http://127.0.0.1:$PORT"
    export PREFECT_SERVER_ANALYTICS_ENABLED=false PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT=false
    export PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false
    export PREFECT_API_URL="http://127.0.0.1:$PORT/api"
    exec prefect server start --host "$BIND" --port "$PORT"
    ;;
mlflow)
    : "${PGHOST:?}" "${PGPORT:?}" "${PGPASSWORD:?}" "${MLFLOW_TRACKING_PASSWORD:?}" "${SESSION_KEY:?}"
    database="postgresql+psycopg2://carscope@$PGHOST:$PGPORT"
    printf '%s\n' '[mlflow]' 'default_permission = READ' "database_uri = $database/mlflow_auth" \
        "admin_username = $MLFLOW_TRACKING_USERNAME" 'auth_cache_ttl_seconds = 60' >auth.ini
    export MLFLOW_AUTH_CONFIG_PATH="$PWD/auth.ini" MLFLOW_FLASK_SERVER_SECRET_KEY="$SESSION_KEY"
    export MLFLOW_AUTH_ADMIN_PASSWORD="$MLFLOW_TRACKING_PASSWORD"
    export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=
    export MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
    unset MLFLOW_TRACKING_URI
    python -c 'import s3fs; s3fs.S3FileSystem().makedirs("carscope", exist_ok=True)'
    # A browser behind a TLS proxy sends the proxy's origin.
    origins=$(printf %s "${MORE_HOSTS:-}" | sed -E 's#([^,]+)#https://\1#g')
    exec mlflow server --app-name basic-auth --host "$BIND" --port "$PORT" --workers 1 \
        --backend-store-uri "$database/mlflow" --artifacts-destination s3://carscope/mlflow \
        --cors-allowed-origins "http://127.0.0.1:$PORT${origins:+,$origins}" \
        --allowed-hosts "mlflow:*,localhost:*,127.0.0.1:*${MORE_HOSTS:+,$MORE_HOSTS}"
    ;;
*)
    echo "Name s3, prefect or mlflow." >&2
    exit 2
    ;;
esac
