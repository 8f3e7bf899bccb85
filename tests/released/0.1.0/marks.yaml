# What each cloud lists of a thing that this release made, cut to what tells whose it is.
# A later release needs such a file only for the forms that it adds.
worker: &worker
  id: train-v2-0123456789
  installation: a0b1c2d3e4
  cluster_name: Train.v2
  instance_type: big
  nodes: [{rank: 1}]

machines:
  - cloud: aws
    listed:
      Reservations:
        - InstanceId: i-1
          ClientToken: skyhop.train-v2-0123456789.1.89abcdef
          AmiLaunchIndex: 0
          LaunchTime: 0
          State: {Name: stopped}
          Tags: &aws
            - {Key: skyhop-format, Value: "1"}
            - {Key: skyhop-order, Value: train-v2-0123456789}
            - {Key: skyhop-installation, Value: a0b1c2d3e4}
            - {Key: skyhop-cluster, Value: Train.v2}
            - {Key: skyhop-size, Value: big}
            - {Key: skyhop-zone, Value: here-a}
            - {Key: skyhop-user, Value: admin}
    means: {<<: *worker, zone: here-a, nodes: [{rank: 1, handle: {user: admin}}]}

  - cloud: aws
    listed: {SecurityGroups: [{GroupName: skyhop-train-v2-0123456789, Tags: *aws}]}
    means: &remains {<<: *worker, nodes: []}

  - cloud: azure
    listed:
      Microsoft.Compute/virtualMachines:
        - id: /subscriptions/s/resourceGroups/shared/providers/Microsoft.Compute/virtualMachines/train-v2-0123456789-1
          name: train-v2-0123456789-1
          tags: &azure
            skyhop-format: "1"
            skyhop-order: train-v2-0123456789
            skyhop-installation: a0b1c2d3e4
            skyhop-cluster: Train.v2
            skyhop-size: big
    means: *worker

  - cloud: azure
    listed:
      resourceGroups:
        - {id: /subscriptions/s/resourceGroups/skyhop-train-v2-0123456789, tags: *azure}
    means: *remains

  - cloud: azure
    listed:
      Microsoft.Compute/disks:
        - id: /subscriptions/s/resourceGroups/shared/providers/Microsoft.Compute/disks/train-v2-0123456789-1-disk
          name: train-v2-0123456789-1-disk
          tags: *azure
    means: *remains

  - cloud: cudo
    listed:
      id: &name skyhop-a0b1c2d3e4-train-v2-0123456789-1
      metadata: {skyhop-cluster: Train.v2, skyhop-type: big}
    means: *worker

  - cloud: fluidstack
    listed: *name
    means: &named {<<: *worker, cluster_name: train-v2, instance_type: ""}

  - cloud: gcp
    listed:
      name: skyhop-train-v2-0123456789-1
      zone: zones/here-a
      description: '{"skyhop":1,"order":"train-v2-0123456789","installation":"a0b1c2d3e4","cluster":"Train.v2","zone":"here-a","machine":"big"}'
    means: *worker

  - {cloud: ibm, listed: *name, means: *named}
  - cloud: ibm
    listed: skyhop-a0b1c2d3e4-train-v2-0123456789-all
    means: {<<: *named, nodes: []}

  - cloud: kubernetes
    listed:
      metadata:
        name: train-v2-0123456789-1
        labels:
          skyhop/format: "1"
          skyhop/order: train-v2-0123456789
          skyhop/installation: a0b1c2d3e4
          skyhop/rank: "1"
        annotations:
          skyhop/cluster: Train.v2
          skyhop/instance-type: big
          kubectl.kubernetes.io/default-container: node
    means: *worker

  - cloud: lambda
    listed:
      id: "1"
      name: *name
      status: active
      region: {name: here}
      instance_type: {name: big}
      tags: [{key: skyhop-cluster, value: Train.v2}]
    means: *worker

  - cloud: nebius
    listed:
      name: train-v2-0123456789-1
      labels:
        skyhop-order: train-v2-0123456789
        skyhop-installation: a0b1c2d3e4
        skyhop-cluster: Train.v2
        skyhop-type: big
        skyhop-rank: "1"
    means: *worker

  - cloud: oci
    listed:
      id: ocid1.instance.1
      shape: big
      availabilityDomain: here-a
      lifecycleState: STOPPED
      metadata: {skyhop_user: admin}
      freeformTags:
        skyhop-order: train-v2-0123456789
        skyhop-installation: a0b1c2d3e4
        skyhop-cluster: Train.v2
        skyhop-rank: "1"
    means: {<<: *worker, nodes: [{rank: 1, handle: {user: admin}}]}

  - {cloud: paperspace, listed: *name, means: *named}

  - cloud: runpod
    listed:
      id: "1"
      name: *name
      status: EXITED
      ssh: {}
      env: &runpod {SKYHOP_CLUSTER: Train.v2, SKYHOP_MACHINE: big}
    means: *worker

  - cloud: runpod
    listed:
      id: "1"
      name: of-an-instant-cluster
      status: EXITED
      ssh: {}
      cluster: {id: "2", rank: 1}
      env: {<<: *runpod, SKYHOP_HEAD: skyhop-a0b1c2d3e4-train-v2-0123456789-0}
    means: *worker

  - cloud: scp
    listed:
      id: "1"
      name: skyhop-gvqkwvnwisqfm-1
      state: STOPPED
      size: big
      mark: skyhop1 a0b1c2d3e4 train-v2-0123456789 Train.v2
    means: *worker

  - cloud: slurm
    listed: |
      job 7|RUNNING|1|gpu|N/A|N/A|None|skyhop-train-v2-0123456789|/u/.skyhop-slurm/clusters/train-v2-0123456789/batch.sh
      folder train-v2-0123456789 /u/.skyhop-slurm/clusters/train-v2-0123456789
      tag train-v2-0123456789 v1 a0b1c2d3e4 Train.v2 gpu big
      node-0 train-v2-0123456789 7 n1 10.0.0.1 0,1
    means: {<<: *worker, nodes: [{rank: 0, address: 10.0.0.1, handle: {host: n1, gpus: "0,1"}}]}

  - cloud: ssh
    listed: claim v1 train-v2-0123456789 1 a0b1c2d3e4 Train.v2 big
    means: *worker

  - cloud: vast
    listed: {id: 1, label: skyhop-a0b1c2d3e4-train-v2-0123456789-1 big Train.v2}
    means: *worker

  - cloud: vsphere
    listed:
      name: *name
      extraConfig:
        skyhop.facts: '{"name": "skyhop-a0b1c2d3e4-train-v2-0123456789-1", "cluster": "Train.v2", "zone": "here-a", "type": "big"}'
    means: {<<: *worker, zone: here-a}

volumes:
  - cloud: kubernetes
    order_id: &volume volume-0123456789abcdef
    name: checkpoints-of-v2
    listed: {metadata: {labels: {skyhop/volume: *volume}}, spec: {}}

  - cloud: runpod
    order_id: *volume
    name: checkpoints-of-v2
    listed: {id: "1", name: checkpoints-o-0123456789abcdef, dataCenter: here, size: 10}
