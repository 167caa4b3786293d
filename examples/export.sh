#!/bin/bash
# Usage: export.sh SUBSCRIPTION DIRECTORY VIEW...
#
# Writes a subscription's next window to DIRECTORY, as VIEW.POSITION.csv for each view that has rows.
# Name all of its views, since the purge empties them all. PGHOST and the like say where to connect.
#
# Each change ends up in exactly one file. A window is purged only once its files are on disk, and is
# not extended until then, so a run after a failure writes the same files under the same names.
set -euo pipefail

if (($# < 3)); then
    echo "usage: $0 SUBSCRIPTION DIRECTORY VIEW..." >&2
    exit 2
fi
subscription=$1 directory=$2 views=("${@:3}")

# Usage: sql STATEMENT [VIEW]
sql() {
    psql -XAtq --set ON_ERROR_STOP=1 --set subscription="$subscription" --set view="${2:-}" <<<"$1"
}

# Prints a view's last commit position, padded so that names sort; nothing if the view is empty.
last_position() {
    sql "SELECT lpad(max(cscn\$)::text, 19, '0') FROM :\"view\"" "$1"
}

# One run at a time.
mkdir -p "$directory"
exec {lock}<"$directory"
flock "$lock"

unfinished=
for view in "${views[@]}"; do
    unfinished+=$(last_position "$view")
done
[[ $unfinished ]] || sql "SELECT cdc_subscribe.extend_window(:'subscription')" >/dev/null

for view in "${views[@]}"; do
    position=$(last_position "$view")
    [[ $position ]] || continue
    file=$directory/$view.$position.csv
    sql 'COPY (SELECT * FROM :"view" ORDER BY rsid$, operation$ DESC) TO STDOUT (FORMAT csv, HEADER)' \
        "$view" >"$file.part"
    sync "$file.part"
    mv "$file.part" "$file"
done
sync "$directory"

sql "SELECT cdc_subscribe.purge_window(:'subscription')" >/dev/null
