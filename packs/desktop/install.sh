#!/bin/bash
echo 'export DISPLAY=:1' >/etc/profile.d/desktop.sh
# Chromium would call its makers, and ask questions that an agent has to click away.
mkdir -p /etc/chromium/policies/managed
cat >/etc/chromium/policies/managed/bothy.json <<'END'
{
  "AutofillAddressEnabled": false, "AutofillCreditCardEnabled": false, "BrowserNetworkTimeQueriesEnabled": false,
  "BrowserSignin": 0, "ComponentUpdatesEnabled": false, "DefaultBrowserSettingEnabled": false,
  "DefaultSearchProviderEnabled": false, "MetricsReportingEnabled": false, "NetworkPredictionOptions": 2,
  "PasswordManagerEnabled": false, "SafeBrowsingProtectionLevel": 0, "SyncDisabled": true, "TranslateEnabled": false
}
END
mkdir -p /etc/xdg/openbox
cat >/etc/xdg/openbox/menu.xml <<'END'
<openbox_menu xmlns="http://openbox.org/3.4/menu">
  <menu id="root-menu" label="bothy">
    <item label="Terminal"><action name="Execute"><command>xterm -ls</command></action></item>
    <item label="Chromium"><action name="Execute"><command>chromium --no-first-run about:blank</command></action></item>
  </menu>
</openbox_menu>
END
