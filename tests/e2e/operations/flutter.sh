# shellcheck shell=sh
# Stands in for `flutter`. Words such as `does-not-compile` in lib/ decide how it goes.

has() { grep -rq "$1" lib; }

compile() {
  echo "Resolving dependencies..."
  echo "$1"
  echo flutter >>"$LAB/marks/builds"
  if has does-not-compile; then
    printf "lib/main.dart:4:3: \033[31mError:\033[0m Expected ';' after this.\n" >&2
    exit 1
  fi
  crashes=false
  if has crashes-at-launch; then crashes=true; fi
  build="{\"id\": \"dev.execbro.notes\", \"activity\": \".MainActivity\", \"crashes\": $crashes}"
}

case "$*" in
--version) printf 'Flutter 3.41.0 • channel stable\nFramework • revision 1a2b (%s seconds ago)\n' "$$" ;;
"build ios --simulator --debug")
  compile "Running Xcode build..."
  mkdir -p build/ios/iphonesimulator/Runner.app
  echo "$build" >build/ios/iphonesimulator/Runner.app/build.json
  echo '<?xml version="1.0"?><plist version="1.0"><dict><key>CFBundleIdentifier</key><string>dev.execbro.notes</string></dict></plist>' >build/ios/iphonesimulator/Runner.app/Info.plist
  printf '\033[32m✓ Built build/ios/iphonesimulator/Runner.app\033[0m\n'
  ;;
"build apk --debug")
  compile "Running Gradle task 'assembleDebug'..."
  mkdir -p build/app/outputs/apk/debug
  echo "$build" >build/app/outputs/apk/debug/app-debug.apk
  echo '{"applicationId": "dev.execbro.notes", "elements": [{"outputFile": "app-debug.apk"}]}' >build/app/outputs/apk/debug/output-metadata.json
  echo "✓ Built build/app/outputs/flutter-apk/app-debug.apk"
  ;;
"run --debug -d emulator-"*)
  compile "Running Gradle task 'assembleDebug'..."
  printf 'Syncing files to device sdk gphone64 arm64...\r\nFlutter run key commands.\nr Hot reload.\n'
  exec sleep 1000000
  ;;
"logs -d "*)
  echo "flutter: a note was saved"
  exec sleep 1000000
  ;;
test) printf '00:00 +0: loading\r00:01 +1: All tests passed!\n' ;;
*)
  echo "Could not find a command named \"$1\"." >&2
  exit 64
  ;;
esac
