# What kernel lines and the last words of programs mean. rules.py explains the fields.
# A line that holds a marker gets the first rule with that marker whose pattern matches it.
# <pci> stands for a PCI address; the groups `pid` and `process` name whom a line is about.

- marker: "Killed process "
  part: process
  source: Linux mm/oom_kill.c
  rules:
    - name: oom-kill-cgroup
      pattern: 'Memory cgroup out of memory: Killed process (?P<pid>\d{1,9}) \((?P<process>.{0,40}?)\)'
      says: the OOM killer ended {process} at its cgroup's memory limit
      blames: environment
      severity: error
      kind: oom-kill
      next_step: Raise the memory limit of the container or job, or choose a smaller case.
    - name: oom-kill
      pattern: 'Killed process (?P<pid>\d{1,9}) \((?P<process>.{0,40}?)\),? (?:total-vm|UID)'
      says: the OOM killer ended {process} when memory ran out
      blames: environment
      severity: error
      kind: oom-kill
      next_step: &less-memory >-
        Free memory or choose a smaller case. On an APU, GPU memory is taken from the host's.

- marker: "__vm_enough_memory: "
  part: process
  source: Linux mm/util.c
  rules:
    - name: allocation-refused
      pattern: '__vm_enough_memory: pid: (?P<pid>\d{1,9}), comm: (?P<process>.{0,40}?), (?:bytes: (?P<bytes>\d{1,20}) )?not? enough memory'
      says: the kernel refused {process} an allocation[ of {bytes}]
      blames: environment
      severity: warning
      kind: no-memory
      next_step: >-
        Choose a smaller case, or compare CommitLimit in /proc/meminfo with what the program needs.

- marker: "]: segfault at "
  part: process
  source: Linux arch/x86/mm/fault.c
  rules:
    - name: segfault
      pattern: '(?P<process>[^\s;"\[\]]{1,15})\[(?P<pid>\d{1,9})\]: segfault at \w+ ip \w+ sp \w+ error \w+(?: in (?P<library>[^\[]{1,200})\[)?'
      says: '{process} had a segfault[ in {library}]'
      blames: application
      severity: error
      kind: segfault
      next_step: &debug >-
        Report it to the program's authors. Suspect hardware only if it follows one machine.

- marker: "traps: "
  part: process
  source: Linux arch/x86/kernel/traps.c
  rules:
    - name: protection-fault
      pattern: 'traps: (?P<process>.{1,15}?)\[(?P<pid>\d{1,9})\] general protection(?: fault)? ip:\w+ sp:\w+ error:\w+(?: in (?P<library>[^\[]{1,200})\[)?'
      says: '{process} had a protection fault[ in {library}]'
      blames: application
      severity: error
      kind: segfault
      next_step: *debug

- marker: " blocked for more than "
  part: host
  source: Linux kernel/hung_task.c
  rules:
    - name: hung-task
      pattern: 'INFO: task (?P<process>.{1,40}?):(?P<pid>\d{1,9}) blocked for more than '
      says: '{process} was stuck in the kernel'
      blames: environment
      severity: warning
      next_step: &call-trace Read the call trace after that line, which names the driver.

- marker: "BUG: "
  part: host
  source: Linux kernel/watchdog.c, arch/x86/mm/fault.c
  rules:
    - name: kernel-bug
      pattern: 'BUG: (?P<what>soft lockup|kernel NULL pointer dereference|unable to handle \w+ \w+)'
      says: 'a bug in the kernel: {what}'
      blames: environment
      severity: warning
      next_step: *call-trace

- marker: "Kernel panic - "
  part: host
  source: Linux kernel/panic.c
  rules:
    - name: kernel-panic
      pattern: 'Kernel panic - not syncing'
      says: the kernel panicked
      blames: environment
      severity: error
      next_step: *call-trace

- marker: "NVRM: Xid ("
  part: gpu
  source: NVIDIA's Xid catalogue, as held in leptonai/gpud
  prefix: 'NVRM: Xid \((?:PCI:)?<pci>(?: GPU-[^)]{1,40})?\): '  # MIG adds its instance
  suffix: '\b(?:, pid=''?(?P<pid>\d{1,9}))?'
  rules:
    - name: xid-application
      pattern: '(?P<code>13|31|32|43|69)'
      says: Xid {code}, a fault in a program's GPU code
      blames: application
      severity: error
      next_step: &debug-gpu >-
        Debug the program. Suspect the GPU if `hwval run` meets the same fault on it alone.
    - name: xid-memory-contained
      pattern: '94'
      says: Xid 94, an uncorrectable memory error, contained to one program
      blames: hardware
      severity: error
      next_step: &reset Reset the GPU and test it again; return it if the error recurs.
    - name: xid-cleanup
      pattern: '45'
      says: Xid 45, the clean-up after a killed program or another Xid
      blames: application
      severity: info
      next_step: &nothing None.
    - name: xid-memory
      pattern: '(?P<code>48|64|95|140)'
      says: Xid {code}, an uncorrectable memory error
      blames: hardware
      severity: reset
      next_step: *reset
    - name: xid-firmware
      pattern: '(?P<code>62|119|120|143)'
      says: Xid {code}, the GPU's firmware stopped or does not answer
      blames: hardware
      severity: reset
      next_step: Reset the GPU or reboot. If it recurs with a current driver, return the GPU.
    - name: xid-off-the-bus
      pattern: '79'
      says: Xid 79, the GPU fell off the bus
      blames: hardware
      severity: fatal
      next_step: &reseat Reboot; if it recurs, check the card's power, cooling and seating.
    - name: xid-row-remapped
      pattern: '63'
      says: Xid 63, a memory row is marked for replacement
      blames: hardware
      severity: warning
      next_step: Reset the GPU, so that the spare row is used.
    - name: xid-corrected
      pattern: '92'
      says: Xid 92, many corrected memory errors
      blames: hardware
      severity: info
      next_step: &watch None, unless they keep coming.
    - name: xid-context-timeout
      pattern: '109'
      says: Xid 109, a context switch timed out
      blames: application
      severity: warning
      next_step: &reset-or-debug Reset the GPU. Suspect it only if other programs meet the same.
    - name: xid-nvlink-nonfatal
      pattern: '(?P<code>14[4-9])(?=, .{0,200}\bNonfatal\b)'
      says: Xid {code}, an NVLink error that the link survived
      blames: hardware
      severity: info
      next_step: *watch
    - name: xid-nvlink
      pattern: '(?P<code>74|14[4-9])'
      says: Xid {code}, an NVLink error
      part: fabric  # either end of the link may be at fault
      blames: hardware
      severity: error
      next_step: &fabric Reset all GPUs and NVSwitches; if it recurs, have the baseboard checked.
    - name: xid-recovered
      pattern: '154(?=, .{0,200} to 0x0 \(None\))'
      says: Xid 154, the GPU needs no recovery any more
      blames: hardware
      severity: recovery
      next_step: *nothing
    - name: xid-reboot-required
      pattern: '154(?=, .{0,200} to 0x\w+ \(Node Reboot Required\))'
      says: Xid 154, the GPU cannot recover without a reboot
      blames: hardware
      severity: fatal
      next_step: Reboot, and look for the Xid that caused it, which may be another GPU's.
    - name: xid-recovery-action
      pattern: '154'
      says: Xid 154, the driver asks for a reset because of another Xid
      blames: environment
      severity: reset
      next_step: Look for the other Xid, which may be another GPU's.
    - name: xid-other
      pattern: '(?P<code>\d{1,5})'
      says: Xid {code}, for which there is no rule
      blames: hardware
      severity: warning
      next_step: Look it up in NVIDIA's Xid catalogue.

- marker: "NVRM: Xid ("
  part: gpu
  source: NVIDIA open-gpu-kernel-modules
  rules:
    - name: xid-unreadable
      pattern: 'NVRM: Xid \(\w'
      says: an Xid whose line is cut short or of an unknown form
      blames: hardware
      severity: warning
      next_step: Read the whole line, and look its number up in NVIDIA's Xid catalogue.

- marker: "fallen off the bus"
  part: gpu
  source: NVIDIA open-gpu-kernel-modules; leptonai/gpud
  rules:
    - name: off-the-bus
      # The second form is one record of three lines, and dmesg prints the address on another.
      pattern: 'NVRM: (?!Xid)(?:(?:The NVIDIA )?GPU (?:at )?<pci>.{0,120}|system has )?fallen off the bus'
      says: the GPU fell off the bus
      blames: hardware
      severity: fatal
      next_step: *reseat

- marker: "NVRM: loading NVIDIA"
  part: gpu
  source: NVIDIA open-gpu-kernel-modules
  rules:
    - name: nvidia-loaded
      pattern: 'NVRM: loading NVIDIA'
      says: the NVIDIA driver was loaded
      vendor: nvidia
      blames: environment
      severity: recovery
      next_step: *nothing

- marker: "] type 00 class "
  part: pcie
  source: Linux drivers/pci/probe.c
  rules:
    - name: pci-found
      pattern: 'pci <pci>: \[\w{4}:\w{4}\] type 00 class '
      says: the device was found on the bus
      blames: hardware
      severity: recovery
      next_step: *nothing

- marker: "SXid (PCI:"
  part: fabric
  source: NVIDIA's Fabric Manager guide, as held in leptonai/gpud
  prefix: 'SXid \(PCI:<pci>\): (?P<code>\d{1,6}), '
  rules:
    - name: sxid-fatal
      pattern: 'Fatal'
      says: SXid {code}, a fatal NVSwitch error
      blames: hardware
      severity: error
      next_step: *fabric
    - name: sxid-nonfatal
      pattern: 'Non-fatal'
      says: SXid {code}, an NVSwitch error that is not fatal
      blames: hardware
      severity: info
      next_step: *watch

- marker: "detected NVSwitch "
  part: fabric
  source: Fabric Manager's own log, as held in leptonai/gpud
  suffix: ' error (?P<code>\d{1,6}) on .{0,60}?pci bus id <pci>'
  rules:
    - name: fabric-manager-fatal
      pattern: 'NVSwitch fatal'
      says: SXid {code}, a fatal NVSwitch error
      blames: hardware
      severity: error
      next_step: *fabric
    - name: fabric-manager-nonfatal
      pattern: 'NVSwitch non-fatal'
      says: SXid {code}, an NVSwitch error that is not fatal
      blames: hardware
      severity: info
      next_step: *watch

- part: gpu
  source: Linux drivers/gpu/drm/amd/amdgpu; amd/node-scraper
  prefix: 'amdgpu <pci>: .{0,80}'
  rules:
    - name: amdgpu-page-fault
      marker: "page fault ("
      pattern: '\] (?:(?:no-)?retry )?page fault \((?:.{0,120}for process .{0,20}? pid (?P<pid>[1-9]\d{0,8}))?'
      says: a program's GPU code touched memory that it does not have
      blames: application
      severity: error
      next_step: *debug-gpu
    - name: amdgpu-uncorrectable
      marker: " hardware error"
      # "in total" repeats old errors, and a count may be 0.
      pattern: '(?:\b[1-9]\d* (?:new )?uncorrectable hardware errors detected(?! in total)|uncorrectable hardware error\()'
      says: an uncorrectable error
      blames: hardware
      severity: error
      next_step: *reset
    - name: amdgpu-poison
      marker: "poison "
      pattern: 'poison (?:is consumed|consumption)'
      says: data with an uncorrectable error was used
      blames: hardware
      severity: error
      next_step: *reset
    - name: amdgpu-corrected
      marker: " hardware error"
      pattern: '\b[1-9]\d* (?:new )?correctable hardware errors detected(?! in total)'
      says: corrected errors
      blames: hardware
      severity: info
      next_step: *watch
    - name: amdgpu-deferred
      marker: " hardware error"
      pattern: '\b[1-9]\d* (?:new )?deferred hardware errors detected(?! in total)'
      says: memory was marked as bad before anything used it
      blames: hardware
      severity: warning
      next_step: Run `hwval run` on it, and watch its count of bad pages.
    - name: amdgpu-check-logged
      marker: "Accelerator Check"
      pattern: 'Accelerator Check Architecture events logged'
      says: an error was logged, which may be a corrected one
      blames: hardware
      severity: info
      next_step: *watch
    - name: amdgpu-bad-pages
      marker: "Saved bad pages"
      pattern: 'Saved bad pages \d+ reaches threshold'
      says: it has reached its limit of bad memory pages
      blames: hardware
      severity: fatal
      next_step: Return the GPU.
    - name: amdgpu-ring-timeout
      marker: " timeout"
      pattern: 'ring (?P<ring>[\w.]{1,30}) timeout'
      says: work on the ring {ring} timed out
      blames: application
      severity: warning
      next_step: *reset-or-debug
    - name: amdgpu-reset
      marker: "GPU reset"
      pattern: 'GPU reset begin'
      says: the driver reset the GPU
      blames: application
      severity: warning
      next_step: Look for the reason in the lines before it.
    - name: amdgpu-reset-failed
      marker: "GPU reset"
      pattern: 'GPU reset\(\d+\) failed'
      says: a reset of the GPU failed
      blames: hardware
      severity: fatal
      next_step: *reseat
    - name: amdgpu-reset-succeeded
      marker: "GPU reset"
      pattern: 'GPU reset\(\d+\) succeeded'
      says: a reset of the GPU succeeded
      blames: hardware
      severity: recovery
      next_step: *nothing

- marker: "Initialized amdgpu"
  part: gpu
  source: Linux drivers/gpu/drm/drm_drv.c
  rules:
    - name: amdgpu-loaded
      pattern: 'Initialized amdgpu .{0,40}?for <pci>'
      says: amdgpu took the GPU into use
      blames: environment
      severity: recovery
      next_step: *nothing

- marker: "amdgpu_job_timedout"
  part: gpu
  source: Linux drivers/gpu/drm/amd/amdgpu/amdgpu_job.c, in kernels that give no address
  rules:
    - name: amdgpu-job-timeout
      pattern: '\*ERROR\* ring (?P<ring>[\w.]{1,30}) timeout'
      says: work on the ring {ring} timed out
      blames: application
      severity: warning
      next_step: *reset-or-debug

- marker: "PCIe Bus Error: "
  part: pcie
  source: Linux drivers/pci/pcie/aer.c
  prefix: '<pci>: (?:AER: )?PCIe Bus Error: severity='
  rules:
    - name: aer-corrected
      pattern: 'Correct'
      says: a corrected PCIe error
      blames: hardware
      severity: info
      next_step: *watch
    - name: aer-nonfatal
      pattern: 'Uncorrect\w+ \(Non-Fatal\)'
      says: a PCIe request failed, which software can cause too
      blames: hardware
      severity: warning
      next_step: &slot If it recurs under load, reseat the card and check its riser.
    - name: aer-fatal
      pattern: 'Uncorrect\w+ \(Fatal\)'
      says: a fatal PCIe error
      blames: hardware
      severity: error
      next_step: *slot

- marker: "[Hardware Error]: "
  part: host
  source: Linux arch/x86/kernel/cpu/mce/core.c, drivers/firmware/efi/cper.c
  rules:
    - name: mce-exception
      pattern: 'CPU (?P<core>\d{1,5}): Machine Check Exception'
      says: a machine check exception on CPU {core}
      blames: hardware
      severity: error
      next_step: &event-log Read the BMC's event log, and replace the part that it names.
    - name: mce-uncorrected
      # Bit 61 of the status. Firmware leaves such records behind on healthy machines too.
      pattern: 'CPU (?P<core>\d{1,5}): Machine Check: \w+ Bank \d+: [abef]\w{15}'
      says: CPU {core} held a record of an uncorrected error, perhaps from before the boot
      blames: hardware
      severity: warning
      next_step: *event-log
    - name: mce-corrected
      pattern: '(?:Machine Check: |Machine check events logged|event severity: corrected)'
      says: an error that the hardware corrected or only logged
      blames: hardware
      severity: info
      next_step: *watch
    - name: firmware-fatal
      pattern: '\}\[Hardware Error\]: event severity: fatal'
      says: the firmware reported a fatal error
      blames: hardware
      severity: error
      next_step: *event-log
    - name: firmware-uncorrected
      # Without the {N} before it, the record is of an earlier boot.
      pattern: 'event severity: (?:recoverable|fatal)'
      says: the firmware reported an error that was recoverable, or of an earlier boot
      blames: hardware
      severity: warning
      next_step: *event-log

- marker: "hardware memory "
  part: host
  source: Linux arch/x86/kernel/cpu/mce/core.c, mm/memory-failure.c
  rules:
    - name: mce-memory
      pattern: '(?:Uncorrected hardware memory error in user-access|due to hardware memory corruption)'
      says: a program met an uncorrectable error in host memory
      blames: hardware
      severity: error
      next_step: *event-log

- marker: "EDAC MC"
  part: host
  source: Linux drivers/edac/edac_mc.c
  prefix: 'EDAC MC(?P<controller>\d{1,4}): [1-9]\d* '
  suffix: '(?: (?:.{0,100}? )??on (?P<module>[^(]{1,100}) \()?'
  rules:
    - name: edac-corrected
      pattern: 'CE\b'
      says: corrected errors in host memory[ on {module}]
      blames: hardware
      severity: info
      next_step: *watch
    - name: edac-uncorrected
      pattern: 'UE\b'
      says: an uncorrectable error in host memory[ on {module}]
      blames: hardware
      severity: error
      next_step: Replace that memory module.

- part: nic
  source: Linux drivers/net/ethernet/mellanox/mlx5/core; leptonai/gpud
  prefix: 'mlx5_(?:core <pci>)?.{0,80}?'
  rules:
    - name: mlx5-module-hot
      marker: "Port module event"
      pattern: 'Port module event.{0,60}High Temperature'
      says: a transceiver overheated
      blames: hardware
      severity: error
      next_step: Check the airflow over the adapter, then replace the transceiver.
    - name: mlx5-module
      marker: "Port module event"
      pattern: 'Port module event\[error\]'
      says: a transceiver or cable has an error
      blames: hardware
      severity: warning
      next_step: If that port is in use, reseat or replace its cable.
    - name: mlx5-register
      marker: "ACCESS_REG"
      pattern: 'ACCESS_REG.{0,60}failed'
      says: the adapter's firmware refused a query
      blames: environment
      severity: warning
      next_step: Check that the adapter's firmware suits the driver.
    - name: mlx5-slot-power
      marker: "insufficient power"
      pattern: 'insufficient power on the PCIe slot'
      says: the slot advertises little power, as many healthy ones do at boot
      blames: environment
      severity: info
      next_step: None, unless a port stays down.

- marker: "Memory access fault by GPU"
  part: program
  source: ROCm's runtime, as quoted in Debian bug 1082888
  rules:
    - name: gpu-memory-access-fault
      pattern: 'Memory access fault by GPU node-(?P<node>\d{1,5})'
      says: a memory access fault on the GPU of KFD node {node}
      blames: application
      severity: error
      next_step: >-
        If it strikes at changing places, look for lack of memory and try another kernel or ROCm
        release. Suspect the GPU only if `hwval run` meets the same fault on it alone.

- marker: "bad_alloc"
  part: program
  source: libstdc++; googletest
  rules:
    - name: bad-alloc
      pattern: '(?:instance of ''|description ")std::bad_alloc'
      says: the program could not allocate memory
      blames: environment
      severity: error
      kind: no-memory
      next_step: *less-memory
