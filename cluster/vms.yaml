# Set the image, the region, the instance profile, and an AMI with Docker, the NVIDIA container
# toolkit and driver 580 or later. Put a token in ~/.ray/auth_token, then:
#   ray up cluster/vms.yaml && ray dashboard cluster/vms.yaml
cluster_name: nullsift
max_workers: 48
idle_timeout_minutes: 5
provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu
docker:
  image: YOUR-REGISTRY/nullsift
  container_name: nullsift
  run_options: [--env=RAY_AUTH_MODE=token, "--ulimit nofile=65536:65536"]
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m7a.xlarge
      ImageId: &ami YOUR-AMI
      IamInstanceProfile: &profile {Name: YOUR-PROFILE}
      BlockDeviceMappings: &disk [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
  cpu:
    min_workers: 0
    max_workers: 40
    resources: {}
    node_config:
      InstanceType: m7a.4xlarge
      ImageId: *ami
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk
  gpu:
    min_workers: 1  # A job asks for more GPUs only once it has one.
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: *ami
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk
setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray start --address=$RAY_HEAD_IP:6379
