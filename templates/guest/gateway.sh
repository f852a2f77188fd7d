#!/bin/bash
# Leads connections and name lookups to the guest program, which hands them to the host. Safe to run again.
#
# Where the host confines the guest, the firewall only makes a refusal quick. Elsewhere it enforces the policy.
set -eu
firewall=/etc/bothy/firewall.nft

# Declaring a table first lets it be deleted whether or not it exists.
without() { printf 'table inet %s\ndelete table inet %s\n' "$1" "$1"; }

filter() {
  without bothy_firewall
  #% if restricted
  echo 'table inet bothy_firewall {
    chain leaving {
      ip daddr {{ address }} accept
      ct direction reply accept
      # A packet that the guest has redirected keeps the name of its first way out.
      ct status dnat rt ip nexthop != { 192.168.5.0-192.168.5.14, 192.168.5.16-192.168.5.255 } accept
      oifname "eth0" meta l4proto tcp reject with tcp reset
      oifname "eth0" reject
    }
    # A login from before these rules is not known to be a reply.
    chain output { type filter hook output priority filter; tcp sport 22 accept; jump leaving; }
    chain forward { type filter hook forward priority filter; jump leaving; }
  }'
  #% endif
}

redirects() {
  without bothy_gateway
  echo 'table inet bothy_gateway {
    chain ask { ip daddr {{ carried }} ip daddr != {{ address }} tcp flags syn / syn,ack queue flags bypass to {{ queue }}; }
    chain lead {
      ip daddr {{ address }} meta l4proto { tcp, udp } th dport 53 dnat ip to {{ address }}:{{ lookups_port }}
      meta mark {{ mark }} meta l4proto tcp dnat ip to {{ address }}:{{ connections_port }}
    }
    chain astray {
      ip daddr {{ address }} accept
      ip daddr {{ address }}/16 oifname "eth0" meta l4proto tcp reject with tcp reset
      ip daddr {{ address }}/16 oifname "eth0" reject
    }
    # After the rules of Docker and Kubernetes, whose own addresses these may be.
    chain local_lead { type nat hook output priority -90; jump lead; oifname "eth0" jump ask; }
    chain container_lead {
      type nat hook prerouting priority -90
      jump lead
      iifname != { "lo", "eth0" } fib daddr oifname "eth0" jump ask
    }
    chain local_astray { type filter hook output priority filter; jump astray; }
    chain container_astray { type filter hook forward priority filter; jump astray; }
    chain strangers { type filter hook input priority filter; iifname "eth0" ip daddr {{ address }} drop; }
  }'
}

# The guest's own servers and containers are not the host's to dial. The gateway carries the rest of these ranges.
direct=.localhost,0.0.0.0,172.16.0.0/12,192.168.0.0/16
if [ -s /etc/bothy/no-proxy ] && [[ $(</etc/bothy/no-proxy) =~ ^[A-Za-z0-9.-]+$ ]]; then direct+=,${BASH_REMATCH[0]}; fi
# shellcheck disable=SC2016 # for the login's shell
printf 'export no_proxy=$no_proxy,%s\nexport NO_PROXY=$no_proxy\n' "$direct" >/run/bothy/no-proxy.sh
# It must not outlast the gateway, which most builds do without.
ln -sf /run/bothy/no-proxy.sh /etc/profile.d/bothy-no-proxy.sh

#% if enforces
filter >"$firewall"
#% else
[ ! -e "$firewall" ] || rm "$firewall"
#% endif
ip address replace '{{ address }}/32' dev lo &
nft -f - <<<"$(filter && redirects)"
wait $!
