# Settings for every case below this folder.
name: digits
boards: [host, qemu-m4]
data: test.npz
metrics: [auc]
