//! The fake devices assume which keys React Native's and Expo's native code reads. These tests check that against the
//! sources in the npm packages, so that an upgrade which renames a key or adds a permission fails here.

use regex::Regex;

use crate::support::*;

const REACT_ANDROID: &str = "app/node_modules/react-native/ReactAndroid/src";
const DEV_LAUNCHER: &str = "dev-client/node_modules/expo-dev-launcher";
const DEV_MENU: &str = "dev-client/node_modules/expo-dev-menu";

#[test]
fn driver_keys_exist_in_native_sources() {
    let modules = "app/node_modules";
    let permission = ["android.permission.ACCESS_LOCAL_NETWORK"];
    // The driver's file, the file that reads the keys, and the keys.
    let cases: [(&str, String, &[&str]); 10] = [
        ("ios.rs", format!("{modules}/react-native/React/Base/RCTBundleURLProvider.mm"), &["RCT_jsLocation"]),
        ("ios.rs", format!("{DEV_LAUNCHER}/ios/EXDevLauncherController.m"), &["--initialUrl"]),
        (
            "ios.rs",
            format!("{DEV_MENU}/ios/Modules/DevMenuPreferences.swift"),
            &["EXDevMenuIsOnboardingFinished", "EXDevMenuShowsAtLaunch", "EXDevMenuShowFloatingActionButton"],
        ),
        (
            "adb.rs",
            format!("{REACT_ANDROID}/main/java/com/facebook/react/packagerconnection/PackagerConnectionSettings.kt"),
            &["debug_http_host"],
        ),
        (
            "android.rs",
            format!("{REACT_ANDROID}/main/java/com/facebook/react/devsupport/LocalNetworkPermissionUtil.kt"),
            &permission,
        ),
        (
            "android.rs",
            format!("{modules}/expo/android/src/main/java/expo/modules/LocalNetworkPermission.kt"),
            &permission,
        ),
        (
            "android.rs",
            format!("{DEV_LAUNCHER}/android/src/debug/java/expo/modules/devlauncher/DevLauncherController.kt"),
            &["EXDevMenuDisableAutoLaunch", "disableAutoLaunch", "disableFab"],
        ),
        (
            "android.rs",
            format!("{DEV_MENU}/android/src/debug/java/expo/modules/devmenu/launch/ExpoLauncherUrl.kt"),
            &["expo-development-client", "disableOnboarding"],
        ),
        (
            "android_build.rs",
            format!(
                "{modules}/@react-native/gradle-plugin/react-native-gradle-plugin/src/main/kotlin/com/facebook/react/utils/PropertyUtils.kt"
            ),
            &["reactNativeArchitectures"],
        ),
        ("android.rs", format!("{REACT_ANDROID}/debug/AndroidManifest.xml"), &permission),
    ];
    for (driver_file, native_file, keys) in cases {
        let driver_source = read_file(project_path("drivers/src/native").join(driver_file));
        let native_source = read_file(tool_path(&native_file));
        for key in keys {
            assert!(driver_source.contains(key), "{driver_file} no longer sends {key}");
            assert!(native_source.contains(&format!("\"{key}\"")), "{native_file} no longer reads {key}");
        }
    }
}

/// A new runtime permission may put a dialog in front of the bundle.
#[test]
fn debug_manifests_declare_only_expected_permissions() {
    let pattern = Regex::new(r#"<uses-permission\s[^>]*?android:name="(?:android\.permission\.)?([^"]+)""#).unwrap();
    for (source_directory, expected) in [
        (REACT_ANDROID.to_owned(), ["SYSTEM_ALERT_WINDOW", "ACCESS_LOCAL_NETWORK"]),
        (format!("{DEV_LAUNCHER}/android/src"), ["CHANGE_WIFI_MULTICAST_STATE", "ACCESS_NETWORK_STATE"]),
    ] {
        let manifest = read_file(tool_path(&format!("{source_directory}/debug/AndroidManifest.xml")));
        let permissions = Vec::from_iter(pattern.captures_iter(&manifest).map(|captures| captures[1].to_owned()));
        assert_eq!(permissions, expected, "{source_directory}");
    }
}
