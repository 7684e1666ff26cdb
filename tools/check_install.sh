#!/usr/bin/env bash
# Installs the committed package as users do, outside the checkout, and runs it there.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT
cd "$temporary_directory"
unset PYTHONDONTWRITEBYTECODE
"${PYTHON:-python3}" -m venv env
install() { env/bin/pip install -q --no-compile -c "$root/constraints.txt" "$@"; }
run() { ${ISOLATE:-} env/bin/robonav-adv "$@"; }

echo "== A wheel, without ROS"
git clone -q "$root" source
env/bin/pip wheel -q --no-deps -w wheels ./source
rm -rf source
wheel=$(echo wheels/*.whl)
# `PYTHON_INSTALLER` is a faster installer. It adds only the dependencies; pip installs the package itself.
if [ -n "${PYTHON_INSTALLER:-}" ]; then
    VIRTUAL_ENV=$PWD/env $PYTHON_INSTALLER -c "$root/constraints.txt" "$wheel"
    env/bin/pip uninstall -q -y robonav_adv
fi
install "$wheel"
# The node executables have generic names, and must not shadow system commands.
[ "$(grep -rlF robonav_adv. env/bin)" = env/bin/robonav-adv ]
run simulate --episodes 2 --attack crash:effort=0.1 --epsilon 1 --out crash
run evaluate crash/crash --model standard,robust,accurate --epsilon 0.05
status=0
run demo 2>error.log || status=$?
[ "$status" = 2 ] && grep -F "[ros]" error.log || exit 1

echo "== The wheel with ROS"
install "$wheel[ros]"
run demo --rate 1000 --step-frames 20 --out from_wheel
test -s from_wheel/report.html

echo "== A git URL"
env/bin/pip uninstall -q -y robonav_adv
install "git+file://$root"
run demo --rate 1000 --step-frames 20 --out from_git
test -s from_git/report.html

echo "== colcon"
env/bin/pip uninstall -q -y robonav_adv
install colcon-core colcon-ros colcon-python-setup-py colcon-bash
git clone -q "$root" workspace/src/robonav_adv
(cd workspace && ../env/bin/python -m colcon build >colcon.log)
for path in lib/robonav_adv/monitor share/robonav_adv/launch/replay.launch.xml; do
    test -f "workspace/install/robonav_adv/$path"
done
set +u
source workspace/install/setup.bash
${ISOLATE:-} workspace/install/robonav_adv/lib/robonav_adv/robonav-adv replay crash/crash --attack pgd
