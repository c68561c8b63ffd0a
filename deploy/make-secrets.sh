#!/bin/sh
# Creates a certificate authority (CA), a certificate for each component, and tokens.
# Usage: make-secrets.sh NEW_DIRECTORY [HOST...], with the additional names or addresses by which clients reach the services.
set -eu
umask 077
mkdir "$1"
cd "$1"
shift
hosts="DNS:localhost"
for host; do
    case $host in
    *:*) hosts="$hosts,IP:$host" ;;
    *[!0-9.]*) hosts="$hosts,DNS:$host" ;;
    *) hosts="$hosts,IP:$host" ;;
    esac
done

create_certificate() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -config /dev/null "$@"
}
create_certificate -days 3650 -subj "/CN=phenosift authority" -keyout ca.key -out ca.crt \
    -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign

for component in selection patterns scorer dask backup; do
    mkdir "$component"
    cp ca.crt "$component"
    create_certificate -days 730 -subj "/CN=phenosift-$component" -CA ca.crt -CAkey ca.key \
        -keyout "$component/tls.key" -out "$component/tls.crt" \
        -addext extendedKeyUsage=serverAuth,clientAuth -addext "subjectAltName=DNS:phenosift-$component,$hosts"
done

# create_token CALLER ROLE FILE SERVICE...: a new token, written to FILE and accepted by those services.
create_token() {
    line="$1 $2 $(openssl rand -hex 32)"
    echo "${line##* }" >"$3"
    shift 3
    for service; do echo "$line" >>"$service/tokens"; done
}
create_token patterns analyse patterns/token selection
create_token scorer replica scorer/token selection patterns
create_token backup administer backup/token selection patterns
create_token administrator administer administrator.token selection patterns scorer
create_token analyst analyse analyst.token selection patterns scorer
create_token instrument score instrument.token selection patterns scorer

# Other users cannot enter the top directory. A container's user must be able to read its mounted subdirectory.
chmod -R a+rX selection patterns scorer dask backup
