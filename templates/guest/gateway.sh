#!/bin/bash
# Leads programs that ignore proxy settings to the host's proxy. Safe to run again.
#
# Where the host confines the guest, this is a convenience. Elsewhere the firewall is what enforces the policy.
set -eu
firewall=/etc/bothy/firewall.nft
resolver=
[ ! -e /run/bothy/dnsmasq.pid ] || read -r resolver </run/bothy/dnsmasq.pid

# Declaring a table first lets it be deleted whether or not it exists.
without() { printf -v "$1" 'table inet %s\ndelete table inet %s\n' "$2" "$2"; }
filter='' redirects=''
without filter bothy_firewall
without redirects bothy_gateway

#% if restricted
filter+='table inet bothy_firewall {
  chain leaving {
    ip daddr {{ address }} accept
    ct direction reply accept
    oifname "eth0" meta l4proto tcp reject with tcp reset
    oifname "eth0" reject
  }
  # A login from before these rules is not known to be a reply.
  chain output { type filter hook output priority filter; tcp sport 22 accept; jump leaving; }
  chain forward { type filter hook forward priority filter; jump leaving; }
}
'
printf %s "$filter" >"$firewall"
#% else
[ ! -e "$firewall" ] || rm "$firewall"
#% endif

redirects+='table inet bothy_gateway {
  chain doors {
    #% for door in doors
    ip daddr {{ door.address }} tcp dport {{ door.port }} dnat ip to {{ address }}:{{ door.listener }}
    #% endfor
    ip daddr {{ address }}/16 tcp dport { 80, 443 } dnat ip to {{ address }}:{{ web_port }}
  }
  chain astray {
    ip daddr {{ address }}/16 ip daddr != {{ address }} reject
  }
  chain local_doors { type nat hook output priority -101; jump doors; }
  chain container_doors { type nat hook prerouting priority -101; jump doors; }
  chain local_astray { type filter hook output priority filter; jump astray; }
  chain container_astray { type filter hook forward priority filter; jump astray; }
  chain strangers { type filter hook input priority filter; iifname "eth0" ip daddr {{ address }} drop; }
}
'
nft -f - <<<"$filter$redirects" &
ip address replace '{{ address }}/32' dev lo
#% if restricted
if [ -z "$resolver" ] || ! kill -HUP "$resolver" 2>/dev/null; then
  dnsmasq --conf-file=/dev/null --pid-file=/run/bothy/dnsmasq.pid --user=nobody --no-resolv --local-ttl=0 \
    --bind-interfaces --listen-address='{{ address }}' --address='/#/{{ any_name }}' --local='/#/'
fi
#% endif
wait $!
