# A route and a firewall for pods with the label app=storage. They have the pod
# network on eth0 and a lent NIC on net1, in 192.0.2.0/24 and 2001:db8:1::/64.
apiVersion: niclend.dev/v1alpha1
kind: PodNetworkProfile
metadata:
  name: storage
spec:
  podSelector:
    matchLabels:
      app: storage
  routes:
    - interface: net1
      destination: 203.0.113.0/24
      gateway: 192.0.2.1
    - interface: net1
      destination: 2001:db8:2::/64
      gateway: 2001:db8:1::1
  policy:
    # Every interface is isolated, also one that arrives later.
    ingress:
      allow:
        - interfaces: [eth0]
          ports:
            - port: 9090
        - interfaces: [net*]
          peers:
            - cidr: 192.0.2.0/24
              except: [192.0.2.128/25]
            - cidr: 2001:db8:1::/64
          ports:
            - port: 4420
              endPort: 4429
    # Only lent NICs are isolated; eth0 is left to the cluster's NetworkPolicy.
    egress:
      interfaces: [net*]
      allow:
        - peers:
            - cidr: 203.0.113.0/24
            - cidr: 2001:db8:2::/64
          ports:
            - port: 4420
            - protocol: ICMP
