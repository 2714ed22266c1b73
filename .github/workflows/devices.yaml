# `execbro doctor --device` on a real simulator and real emulators. Each job uploads its log, also when it fails.
name: Devices
on:
  workflow_dispatch:
  schedule:
    - cron: "0 4 * * 1"
  pull_request:
    paths:
      - .github/workflows/devices.yaml
      - bridge/**
      - cli/src/commands/device_doctor/**
      - drivers/src/native/**
      - examples/app/**
permissions:
  contents: read
concurrency:
  group: devices-${{ github.ref }}
  cancel-in-progress: true
jobs:
  doctor:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: ios, runner: macos-26}
          - {name: android-36, runner: ubuntu-24.04, image: "system-images;android-36;google_apis;x86_64"}
          # From this API level, a debug build needs the local network permission.
          - {name: android-37, runner: ubuntu-24.04, image: "system-images;android-37.0;google_apis;x86_64"}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - name: Build execbro
        run: |
          rustup toolchain install 1.100 --profile minimal
          cargo +1.100 install --locked --debug --path cli --bin execbro
      - name: Install AXe and choose a simulator
        if: runner.os == 'macOS'
        run: |
          brew install cameroncooke/axe/axe
          execbro init --yes
          slot=$(execbro get deviceslots -o json | jq --exit-status --raw-output \
            '[.items[] | select(.spec.platform == "ios")][0].metadata.name')
          echo "DEVICE=$slot" >>"$GITHUB_ENV"
      - name: Create an emulator
        if: runner.os == 'Linux'
        env:
          IMAGE: ${{ matrix.image }}
        run: |
          # The system image, the NDK and the AVD do not fit beside the runner's other toolchains.
          sudo rm -rf /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
          sudo chmod a+rw /dev/kvm
          sudo apt-get update -qq
          sudo apt-get install -y -qq libpulse0
          # avdmanager and the emulator have different defaults for it.
          export ANDROID_AVD_HOME=$RUNNER_TEMP/avd
          mkdir -p "$ANDROID_AVD_HOME"
          tools=$ANDROID_HOME/cmdline-tools/latest/bin
          "$tools/sdkmanager" --install emulator platform-tools "$IMAGE" < <(yes) >/dev/null
          "$tools/avdmanager" create avd --name doctor --package "$IMAGE" --device pixel_7 <<<no
          printf '%s\n' "ANDROID_AVD_HOME=$ANDROID_AVD_HOME" DEVICE=doctor >>"$GITHUB_ENV"
      - name: Run the whole job on the device
        # Shorter than the job's, so that the log is still uploaded.
        timeout-minutes: 60
        run: exec execbro doctor --device "$DEVICE" --output execbro-doctor.log
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: execbro-doctor-${{ matrix.name }}
          path: execbro-doctor.log
