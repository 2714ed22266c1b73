# Every stored key of format 1, each with a value that is not its default. Never edit a key or remove a value.
TaskSpec: &task_spec
  repo: shop
  title: Title
  prompt: Prompt
  promptFile: prompt.md
  baseBranch: main
  devices: &selectors [{platform: ios, deviceId: phone}, {platform: android}, {platform: web}]
  verify: required
  eager: true
  parallel: true
  forceDevice: true
  forceRebuild: true
  agent: &agent {type: codex, model: large, permissions: full, command: [sh], session: id, allowDomains: [example.com]}
  dependsOn: [other]
  suspend: true
  timeout: 1h30m
  budgetUsd: 1.5
  priority: 2
  review: [plan, delivery]
  delivery: pullRequest
  hostSelector: {os: macos}
RepoSpec: &repo_spec
  path: /shop
  url: git@example.com:shop.git
  baseBranch: main
  fetch: true
  appDir: app
  include: [.env]
  envFile: /shop.env
  setup: [make]
  checks: [npm test]
  signIn: [{tap: a, type: b, into: c, key: enter, swipe: up, expect: d, expectNo: e}]
  agent: *agent
  devices: *selectors
  verify: auto
  review: [plan]
  delivery: direct
  featured: true
  tasksFrom: {path: tasks, branch: main, interval: 1m, allowRepos: [other]}
TaskStatus: &task_status
  phase: AwaitingApproval
  reason: WorkReady
  message: Message
  observedGeneration: 1
  attempt: 2
  resolution: NeedsDecisions
  baseBranch: main
  baseCommit: a1
  branch: task/t
  commit: b2
  earlierBranches: [task/t-1]
  saved: [refs/execbro/saved/t]
  worktree: /worktree
  sessionId: id
  metroPort: 8081
  devices: &held [{slot: phone, platform: ios}]
  proof:
    commit: b2
    devices: *held
    screenshots: [/a.png]
    covers: Flows
    flows: [{name: cart, file: /cart.json, screenshots: [/b.png]}]
  verdict: {kind: NeedsDecisions, text: Text, declaredAt: &time "2027-01-01T00:00:00Z", afterEdits: true}
  plan: Plan
  approval: {gate: delivery, hash: b2}
  turns: [{reason: Verified, commit: a1, agent: Summary, reply: Reply, time: *time}]
  deliveryURL: https://example.com/pull/1
  reportURL: https://example.com/report
  timeSpent: {agent: 1.5}
  agentSummary: Summary
  denied: [{action: Action, remedy: Hint}]
  warnings: [Warning]
  costUsd: 0.5
  inputTokens: 3
  outputTokens: 4
  host: mini
  epoch: 5
  checkpoint: &checkpoint {ref: refs/execbro/t, commit: b2, baseCommit: a1, attempt: 2}
  reportSummary: Summary
  artifacts: /reports/t
  startedAt: *time
  endedAt: *time
  workSeconds: 6.5
  conditions: &conditions [{type: Verified, status: "True", reason: Launched, message: Message, lastTransitionTime: *time}]
  progress:
    stage: Approval
    run: 1
    plan:
      task: *task_spec
      repo: *repo_spec
      settings:
        deferredProvisionWaitSec: 1
        cleanupWorktree: onSuccess
        stuckTimeoutMinutes: 1.5
        retryProvisioner: 7
        maxFixRounds: 8
        pushOnDone: true
        readinessTimeouts: {deviceBootSec: 1, metroReadySec: 2, appInstallSec: 3}
        sessionReport: {enabled: false, video: web, model: small, publishTo: /reports.git}
      buildsOn: [c3]
      inPlace: true
      deliveryIsOptional: true
    workspace:
      packageDir: packages
      appDir: app
      isCompiled: true
      toolDirs: [/node]
      dependencyKey: d4
      metroKey: e5
      included: [.env]
      prepared: [node_modules]
      setupEdits: [package.json]
    needs:
      turn: true
      devices: *selectors
      devicesFirst: true
      parallel: true
      forceDevice: true
      builds: [build]
      exclusive: [/shop]
      agent: command
      notPorts: [8082]
    app: {settledLaunch: 1.1-launch.1.1, crashes: 1, notPorts: [8082]}
    askedForDevice: true
    appHasRun: true
    metro: 2
    bridge: 3
    launch: 4
    rebuilds: 5
    agentHasRun: true
    agentFinished: true
    committed: true
    sessionOpen: true
    feedback: Feedback
    earlierSpend: {costUsd: 0.25, inputTokens: 1, outputTokens: 2}
    working: true
    attached: true
    hold: {kind: UsageLimit, message: Message, until: *time, tries: 1}
    losses: 6
    failures: 7
    stalls: 8
    fixRounds: 9
    restarts: 10
    planning: true
    taskHeard: true
    repliesHeard: 11
    earlierWork: 1.5
    proved: b2
    approved: a1
    pushed: {branch: task/t, commit: a1, isShared: true}
    firstBranch: task/first
    way: push
    eventsUntil: *time
    needsUpdate: true
    wantsRebase: true
    isRebased: true
    updates: 12
    catchUps: 13
    rerun: {from: filmstrip, model: small}
    since: *time
    clearedForDeletion: true
    answers:
      request: {phase: Failed, message: Message, screenshots: [/a.png]}
TaskState:
  - {conflict: [[c3], Message]}
  - {stage: Save, ending: &ending {phase: Cancelled, reason: Deleted, message: Message}}
  - {stage: Prepare, ending: *ending}
  - {stage: Agent, ending: *ending}
  - {stage: Report, ending: *ending}
  - {stage: Done, ending: *ending}
RepoStatus:
  path: /shop
  baseBranch: main
  sync: {branch: main, commit: a1, tasks: 1, errors: [{file: a.md, line: 1, message: Message}]}
  observedGeneration: 1
  conditions: *conditions
RequestSpec:
  task: t
  taskUid: uid
  attempt: 1
  action: reply
  details: {text: Text, verdict: Proceed, hash: b2, delivery: branch, from: publish, model: small}
DeviceSlotSpec: {platform: android, deviceId: Pixel, enabled: false, headless: false, keepBooted: true, host: mini}
DeviceSlotStatus:
  state: ShuttingDown
  message: Message
  holder: t
  usedBy: uid
  boot: 1
  failedBoots: 2
  device: id
  deviceName: Pixel
  bootedAt: Time
  busyWith: User
  bootedByUs: true
  watched: true
  watch: 3
  probedGeneration: 4
  debugPort: 9222
  observedGeneration: 5
  conditions: *conditions
OperationSpec:
  type: launch
  platform: ios
  worktree: /worktree
  appDir: app
  included: [.env]
  envFile: /shop.env
  toolDirs: [/node]
  planned:
    planId: id
    command: {executable: npx, args: [expo], cwd: /shop, env: {CI: "1"}}
    dialect: expo-run
    source: f6
    leftOut: [assets]
    device: id
    slot: phone
    port: 8081
  cancel: true
OperationStatus:
  phase: Error
  message: Message
  milestones: [{name: built, time: *time, evidence: Line}]
  diagnostics: [{severity: warning, code: Code, message: Message, fatal: true, file: a.ts, line: 1, column: 2, at: *time}]
  artifact: /app.apk
  pid: 3
  exitCode: 4
  signal: 5
  startedAt: *time
  endedAt: *time
  losses: 6
  observedGeneration: 7
HostSpec: {unschedulable: true}
HostStatus:
  version: 0.1.0
  capacity: 2
  agents: [claude]
  platforms: [web]
  slots: [{names: [browser], platform: web, usable: true, state: Booted, holder: t}]
  repos: {shop: Ready}
  observedGeneration: 1
  conditions: *conditions
Orders: {epoch: 1, past: *task_status, buildsOn: [*checkpoint], heldBy: Message, permit: {commit: b2, until: *time}}
Imported: {createdAt: *time, ending: *ending, branch: task/t, baseCommit: a1, commit: b2, sessionId: id}
Stage: [Queued, Prepare, Update, Agent, Commit, Checks, Proof, Approval, Deliver, Save, Report, Done]
Reason:
  ["", AgentFailed, AgentRunning, AgentStalled, AgentUnavailable, AppFailed, Attached, BranchKeepsChanging,
   BudgetSpent, BuildingApp, Cancelled, Changed, CheckoutBusy, CheckpointFailed, Checkpointing, ChecksFailed, Claimed,
   Cloning, CommitRefused, Committing, Deleted, Delivering, DeliveryFailed, DependencyConflict, DependencyCycle,
   DependencyFailed, DependencyNeedsDecisions, DependencyNotFound, DeviceInUse, DiskFull, FinishFailed, HostLost,
   Imported, Invalid, LoginRequired, LowDiskSpace, NeedsDecisions, NoChanges, NoHost, NoPlan, NoSuchDevice,
   NotAllowed, NotVerified, PlanReady, Planning, PrepareFailed, PreparingWorktree, PromptMissing, ProviderUnavailable,
   Proving, Releasing, RepoNotFound, RepoUnusable, Reporting, Retrying, RunningChecks, Saving, Scheduling,
   StartingApp, Suspended, TimedOut, Unverified, UpdateFailed, Updating, UsageLimit, Verified, WaitingForDependency,
   WaitingForDevice, WaitingForHost, WaitingForPort, WaitingForTurn, WorkReady, WorktreeLost]
HoldKind: [UsageLimit, LoginRequired, ProviderUnavailable, DiskFull, CheckoutBusy, Retrying]
Phase: [Queued, Preparing, Running, AwaitingApproval, Finishing, Succeeded, Failed, Cancelled]
ConditionType: [Accepted, WorkspaceReady, DevicesReady, ChecksPassed, Verified, Delivered, Complete, Ready, Synced]
Action: [provision, rebuild, cancel, retry, attach, verdict, approve, reject, reply, rebase, deliver, report]
Dialect:
  [metro, expo-run, react-native-run, build, tests, flutter-run, flutter-build, flutter-test, xcode-launch, logs, shared-build]
