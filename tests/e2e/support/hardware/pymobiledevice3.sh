# shellcheck shell=sh disable=SC1112
# Stands in for pymobiledevice3 11 with an iPhone on iOS 16, whose screenshot service needs the developer disk image.

udid=00008130-000A1C2E3C00001C
state=$LAB/marks/iphone

fail() {
  echo "2027-01-01 00:00:00 mac pymobiledevice3.__main__[1] ERROR $1" >&2
  exit 1
}

case "$*" in
"usbmux list --usb")
  [ -e "$state-attached" ] || { echo '[]' && exit; }
  echo '[{"BuildVersion": "20H350", "ConnectionType": "USB", "DeviceClass": "iPhone", "DeviceName": "Ann’s iPhone",'
  echo "\"Identifier\": \"$udid\", \"ProductType\": \"iPhone10,6\", \"ProductVersion\": \"16.7.10\", \"UniqueDeviceID\": \"$udid\"}]"
  ;;
"mounter auto-mount --udid $udid")
  [ -e "$state-developer-mode" ] || fail "Developer Mode is disabled"
  touch "$state-mounted"
  ;;
"developer dvt screenshot $4 --udid $udid")
  [ -e "$state-mounted" ] || fail "Failed to start service. Mount the image via: pymobiledevice3 mounter auto-mount"
  cp "$IPHONE_SCREEN" "$4"
  ;;
*)
  echo "Usage: pymobiledevice3 [OPTIONS] COMMAND [ARGS]..." >&2
  exit 2
  ;;
esac
