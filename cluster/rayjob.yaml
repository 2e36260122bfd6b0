# Set the image, the buckets and a service account that can reach them, then:
#   kubectl apply -f cluster/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: nullsift-score
spec:
  entrypoint: >-
    nullsift score s3://YOUR-BUCKET/uploads --out s3://YOUR-BUCKET/scores
    --calibration s3://YOUR-BUCKET/calibration
  backoffLimit: 10  # A new try continues where the last one stopped.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    authOptions:
      mode: token  # Needs KubeRay 1.5.1 or later.
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          serviceAccountName: nullsift
          containers:
            - name: head
              image: YOUR-REGISTRY/nullsift
              resources:
                # The ledger spills to disk.
                limits: {cpu: "4", memory: 16Gi, ephemeral-storage: 100Gi}
    workerGroupSpecs:
      - groupName: cpu
        minReplicas: 0
        maxReplicas: 40
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: nullsift
            containers:
              - name: worker
                image: YOUR-REGISTRY/nullsift
                resources:
                  limits: {cpu: "16", memory: 48Gi}
      - groupName: gpu
        minReplicas: 1  # A job asks for more GPUs only once it has one.
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: nullsift
            containers:
              - name: worker
                image: YOUR-REGISTRY/nullsift
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
