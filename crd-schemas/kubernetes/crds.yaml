apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: repos.execbro.dev
spec:
  group: execbro.dev
  scope: Namespaced
  names:
    kind: Repo
    singular: repo
    plural: repos
    shortNames:
    - rp
    categories:
    - execbro
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
      priority: 0
    - name: Base
      type: string
      jsonPath: .status.baseBranch
      priority: 0
    - name: URL
      type: string
      jsonPath: .spec.url
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        type: object
        properties:
          apiVersion:
            type: string
            enum:
            - execbro.dev/v1alpha1
            description: Always `execbro.dev/v1alpha1`.
          kind:
            type: string
            enum:
            - Repo
            description: The kind of object.
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 100
          spec:
            type: object
            properties:
              path:
                type: string
                description: >-
                  A git checkout, of which Tasks get worktrees; or a directory without git, in
                  which Tasks work in place.
              url:
                type: string
                description: "Instead of `path`: a git URL. execbro keeps a clone, and fetches it before each Task."
              baseBranch:
                type: string
                description: "Where Tasks start. Default: the branch checked out when the Task is accepted."
              branchTemplate:
                type: string
                description: "The name of each Task's branch, in which `{name}` is the Task's name. Default: `task/{name}`."
              fetch:
                type: boolean
                description: Fetch the base branch before each Task, and start from the remote's commit.
              includeUnpushedCommits:
                type: boolean
                description: >-
                  Start work that is pushed from the local base branch, and so publish its
                  unpushed commits too.
              appDir:
                type: string
                description: "The app directory, relative to the checkout. Default: detected."
              include:
                type: array
                items:
                  type: string
                description: "Ignored files to copy into worktrees, as gitignore patterns; never committed. Default: `.env*`."
              envFile:
                type: string
                description: A dotenv file of variables for installs, setup, checks, commit hooks and Metro.
              publicEnv:
                type: array
                items:
                  type: string
                description: Variables whose values are no secrets, so that commits may contain them.
              setup:
                type: array
                items:
                  type: string
                description: Shell commands to run in the worktree's root once dependencies are there.
              checks:
                type: array
                items:
                  type: string
                description: Shell commands that the final commit must pass, run in the worktree's root.
              protectedPaths:
                type: array
                items:
                  type: string
                description: >-
                  Gitignore patterns to protect besides CI, hooks, flows, tests and the checks'
                  inputs. `!PATTERN` exempts paths.
              flows:
                type: string
                description: |-
                  The directory of the Maestro flows that every proof runs, relative to the checkout. Default: `.maestro`, in the
                  app directory or else at the root.
              signIn:
                type: array
                items:
                  type: object
                  description: >-
                    Exactly one of tap, type, key, swipe, expect and expectNo. Targets are a testID
                    or text on the screen.
                  properties:
                    tap:
                      type: string
                      description: What to tap.
                    type:
                      type: string
                      description: Replaces the text of the field `into`.
                    into:
                      type: string
                      description: A field's testID, placeholder or label.
                    key:
                      type: string
                      description: Such as enter or back.
                    swipe:
                      type: string
                      enum:
                      - up
                      - down
                      - left
                      - right
                      description: The way that the finger moves.
                    expect:
                      type: string
                      description: Waits until this is on the screen.
                    expectNo:
                      type: string
                      description: Waits until this is not.
                description: >-
                  A flow that signs in after each launch. It can type `[secret:NAME]`, a variable
                  of `envFile`.
              agent:
                type: object
                properties:
                  type:
                    type: string
                    enum:
                    - claude
                    - codex
                    - command
                    - acp
                    - qwen
                    - opencode
                    - gemini
                    - copilot
                    description: "Default: `claude`."
                  model:
                    type: string
                    description: A model name or alias that the agent CLI knows.
                  permissions:
                    type: string
                    enum:
                    - confined
                    - full
                    description: "Default: `confined`. A `command` agent is never confined."
                  command:
                    type: array
                    items:
                      type: string
                    description: "For `type: acp` or `type: command`: the program and its arguments. A `command` agent gets the prompt on stdin."
                  session:
                    type: string
                    description: A session of this agent to continue; `execbro sessions` lists them.
                  allowDomains:
                    type: array
                    items:
                      type: string
                    description: >-
                      Hosts that a confined agent's commands and web fetches may reach, besides the
                      repo's package registries.
                  allowLocalBinding:
                    type: boolean
                    description: "Whether a confined agent's commands may listen on and connect to local ports on macOS. Default: false."
                  mcpServers:
                    type: array
                    items:
                      type: string
                    description: >-
                      Names of your MCP servers whose tools the agent may call, besides execbro's and
                      those that your own rules allow.
                  env:
                    type: array
                    items:
                      type: string
                    description: >-
                      The names of credentials, from the `envFile` or the controller, that the agent
                      and the Repo's commands get.
                  stateDirectories:
                    type: array
                    items:
                      type: string
                    description: "For a confined ACP agent: directories outside the worktree in which it stores its sessions and login."
                description: Defaults for this Repo's Tasks, field by field.
              devices:
                type: array
                items:
                  type: object
                  properties:
                    platform:
                      type: string
                      enum:
                      - ios
                      - android
                      - web
                      description: The kind of device.
                    deviceId:
                      type: string
                      description: Pins one slot, by its `deviceId` or its name.
                  required:
                  - platform
                description: The default for this Repo's Tasks.
              verify:
                type: string
                enum:
                - auto
                - onRequest
                - required
                description: The default for this Repo's Tasks.
              review:
                type: array
                items:
                  type: string
                  enum:
                  - plan
                  - delivery
                description: Gates for all of this Repo's Tasks.
              delivery:
                type: string
                enum:
                - branch
                - push
                - pullRequest
                - direct
                description: The default for this Repo's Tasks.
              pullRequest:
                type: object
                properties:
                  follow:
                    type: boolean
                    description: "Send failed checks, reviews and conflicts back to the Task. Default: true."
                  maxRounds:
                    type: integer
                    maximum: 4294967295
                    minimum: 0
                    description: "How many times one pull request may do that. Default: 3."
                  attachments:
                    type: string
                    enum:
                    - auto
                    - always
                    - never
                    description: "When the proof's images and video are uploaded. Default: `auto`, only where they stay private."
                  interval:
                    type: string
                    maxLength: 60
                    pattern: >-
                      ^([1-9][0-9]{0,5}((\.[0-9]{1,2})?
                      *(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)| *(months?|years?))|0\.[1-9][0-9]?
                      *(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?))(
                      *([0-9][0-9]{0,5}((\.[0-9]{1,2})? *(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)|
                      *(months?|years?))|0\.[1-9][0-9]?
                      *(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)))*$
                    description: "How often to poll the forge, such as `5m`. Default: `1m`."
                description: How pull requests are published and followed.
              featured:
                type: boolean
                description: List it first in the dashboard.
              tasksFrom:
                type: object
                properties:
                  path:
                    type: string
                    description: "The directory, relative to the repository's root. Default: `.execbro/tasks`."
                  branch:
                    type: string
                    description: "The branch to follow, on the remote if there is one. Default: `baseBranch`, else the remote's default branch."
                  interval:
                    type: string
                    maxLength: 60
                    pattern: >-
                      ^([1-9][0-9]{0,5}((\.[0-9]{1,2})?
                      *(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)| *(months?|years?))|0\.[1-9][0-9]?
                      *(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?))(
                      *([0-9][0-9]{0,5}((\.[0-9]{1,2})? *(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)|
                      *(months?|years?))|0\.[1-9][0-9]?
                      *(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)))*$
                    description: "How often to fetch, such as `30s`. Default: `1m`."
                  allowRepos:
                    type: array
                    items:
                      type: string
                    description: Other Repos that these Tasks may work on.
                description: A directory in the repository whose files define Tasks.
            description: A project that Tasks work on.
          status:
            type: object
            properties:
              path:
                type: string
                description: The checkout that holds the Tasks' branches.
              baseBranch:
                type: string
                description: The branch that a new Task would start from.
              sync:
                type: object
                properties:
                  branch:
                    type: string
                    description: The branch that is followed.
                  commit:
                    type: string
                    description: The last commit that was read.
                  tasks:
                    type: integer
                    minimum: 0
                    description: How many Tasks come from it.
                  errors:
                    type: array
                    items:
                      type: object
                      properties:
                        file:
                          type: string
                          description: From the repository's root.
                        line:
                          type: integer
                          description: The line of the error, if known.
                          minimum: 0
                        message:
                          type: string
                          description: What is wrong.
                      required:
                      - file
                      - message
                    description: The files that were rejected. While there are any, nothing is pruned.
                description: The sync status of `tasksFrom`.
              observedGeneration:
                type: integer
                minimum: 0
                description: The `metadata.generation` that this status describes.
              conditions:
                type: array
                items:
                  type: object
                  description: One fact about an object, in the Kubernetes form.
                  properties:
                    type:
                      type: string
                      enum:
                      - Accepted
                      - WorkspaceReady
                      - DevicesReady
                      - ChecksPassed
                      - Verified
                      - Delivered
                      - Complete
                      - Ready
                      - Synced
                      description: The aspect of the object that the condition describes.
                    status:
                      type: string
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      description: Whether the condition is true.
                    reason:
                      type: string
                      description: The cause of `status`, as one word.
                    message:
                      type: string
                      description: The cause of `status`, as a sentence.
                    lastTransitionTime:
                      type: string
                      description: When `status` last changed.
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                description: "`Ready`, and with `tasksFrom` also `Synced`."
            description: Written by the controller, and ignored in files.
        required:
        - spec
        description: A project that Tasks work on.
        x-kubernetes-validations:
        - rule: "!self.metadata.name.endsWith('.lock')"
          message: git allows no name that ends in .lock
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: deviceslots.execbro.dev
spec:
  group: execbro.dev
  scope: Namespaced
  names:
    kind: DeviceSlot
    singular: deviceslot
    plural: deviceslots
    shortNames:
    - slot
    categories:
    - execbro
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Platform
      type: string
      jsonPath: .spec.platform
      priority: 0
    - name: Host
      type: string
      jsonPath: .spec.host
      priority: 0
    - name: State
      type: string
      jsonPath: .status.state
      priority: 0
    - name: Holder
      type: string
      jsonPath: .status.holder
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        type: object
        properties:
          apiVersion:
            type: string
            enum:
            - execbro.dev/v1alpha1
            description: Always `execbro.dev/v1alpha1`.
          kind:
            type: string
            enum:
            - DeviceSlot
            description: The kind of object.
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 100
          spec:
            type: object
            properties:
              platform:
                type: string
                enum:
                - ios
                - android
                - web
                description: "`web` is a headless Chrome or Chromium."
              deviceId:
                type: string
                description: A UDID, simulator name or AVD name. `web` needs none.
              enabled:
                type: boolean
                description: A disabled slot is never given to a Task.
              headless:
                type: boolean
                description: "`false` shows the device's window."
              keepBooted:
                type: boolean
                description: Keep the device booted while no Task holds it.
              host:
                type: string
                description: "In a fleet: the Host that has the device. Default: each host has one."
            required:
            - platform
            description: A simulator, emulator or browser that one Task at a time may use.
          status:
            type: object
            properties:
              state:
                type: string
                enum:
                - "Off"
                - Booting
                - Booted
                - ShuttingDown
                - Unavailable
                description: What the device is doing.
              message:
                type: string
                description: Why the slot is in this state.
              holder:
                type: string
                description: The Task that holds the slot, or `operation/NAME`.
              usedBy:
                type: string
                description: The uid of the Task whose data is on the device.
              boot:
                type: integer
                maximum: 4294967295
                minimum: 0
                description: Counts boots, so that a holder notices a device that died and came back.
              failedBoots:
                type: integer
                maximum: 4294967295
                minimum: 0
                description: Consecutive failed boots.
              bootPending:
                type: boolean
                description: A simulator's boot was started, and has not been seen to finish.
              device:
                type: string
                description: The UDID or AVD name that `spec.deviceId` resolved to.
              deviceName:
                type: string
                description: The device's name.
              bootedAt:
                type: string
                description: When a simulator was last booted. It distinguishes one boot from the next.
              busyWith:
                type: string
                description: The app that a user is running on the device.
              bootedByUs:
                type: boolean
                description: Whether execbro booted the device. Only such a device is ever shut down.
              watched:
                type: boolean
                description: Whether `state` is current. A device that no Task requests is not watched.
              watch:
                type: integer
                maximum: 4294967295
                minimum: 0
                description: Counts watches.
              probedGeneration:
                type: integer
                minimum: 0
                description: The `metadata.generation` for which the device was probed.
              debugPort:
                type: integer
                minimum: 0
                maximum: 65535
                description: The booted browser's DevTools port, on loopback.
              observedGeneration:
                type: integer
                minimum: 0
                description: The `metadata.generation` that this status describes.
              conditions:
                type: array
                items:
                  type: object
                  description: One fact about an object, in the Kubernetes form.
                  properties:
                    type:
                      type: string
                      enum:
                      - Accepted
                      - WorkspaceReady
                      - DevicesReady
                      - ChecksPassed
                      - Verified
                      - Delivered
                      - Complete
                      - Ready
                      - Synced
                      description: The aspect of the object that the condition describes.
                    status:
                      type: string
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      description: Whether the condition is true.
                    reason:
                      type: string
                      description: The cause of `status`, as one word.
                    message:
                      type: string
                      description: The cause of `status`, as a sentence.
                    lastTransitionTime:
                      type: string
                      description: When `status` last changed.
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                description: "`Ready`: whether the slot can be allocated."
            description: Written by the controller, and ignored in files.
        required:
        - spec
        description: A simulator, emulator or browser that one Task at a time may use.
        x-kubernetes-validations:
        - rule: "!self.metadata.name.endsWith('.lock')"
          message: git allows no name that ends in .lock
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tasks.execbro.dev
spec:
  group: execbro.dev
  scope: Namespaced
  names:
    kind: Task
    singular: task
    plural: tasks
    shortNames:
    - tk
    categories:
    - execbro
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
      priority: 0
    - name: Reason
      type: string
      jsonPath: .status.reason
      priority: 0
    - name: Checks
      type: string
      jsonPath: .status.conditions[?(@.type=="ChecksPassed")].status
      priority: 0
    - name: Verified
      type: string
      jsonPath: .status.conditions[?(@.type=="Verified")].status
      priority: 0
    - name: Branch
      type: string
      jsonPath: .status.branch
      priority: 0
    - name: Host
      type: string
      jsonPath: .status.host
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        type: object
        properties:
          apiVersion:
            type: string
            enum:
            - execbro.dev/v1alpha1
            description: Always `execbro.dev/v1alpha1`.
          kind:
            type: string
            enum:
            - Task
            description: The kind of object.
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 100
          spec:
            type: object
            properties:
              repo:
                type: string
                description: The name of the Repo to work on. A synced Task may leave it out.
              title:
                type: string
                description: "One line for the commit and the report. Default: the prompt's first line."
              prompt:
                type: string
                description: What to do.
              promptFile:
                type: string
                description: A file that holds the prompt, relative to this one.
              baseBranch:
                type: string
                description: "Where to start. Default: the Repo's base branch."
              verifyCommit:
                type: string
                description: |-
                  The full ID of an existing commit to verify against its base, instead of making a change. An agent runs only if
                  this Task sets `agent`, and only writes flows.
              branch:
                type: string
                description: "The branch to create and push; `{name}` is the Task's name. Default: the Repo's `branchTemplate`."
              devices:
                type: array
                items:
                  type: object
                  properties:
                    platform:
                      type: string
                      enum:
                      - ios
                      - android
                      - web
                      description: The kind of device.
                    deviceId:
                      type: string
                      description: Pins one slot, by its `deviceId` or its name.
                  required:
                  - platform
                description: "What the agent gets if it asks. Default: one device of the first platform that has a slot."
              verify:
                type: string
                enum:
                - auto
                - onRequest
                - required
                description: "When the final commit is loaded on a device. Default: `auto`."
              eager:
                type: boolean
                description: Take the devices and start the app before the agent starts.
              parallel:
                type: boolean
                description: Hold devices while other parallel Tasks hold theirs.
              forceDevice:
                type: boolean
                description: >-
                  Allocate a device even if a user is using it. A browser is always private, so
                  `web` ignores this.
              forceRebuild:
                type: boolean
                description: Build the native app even if it is cached. `web` has none, so it ignores this.
              agent:
                type: object
                properties:
                  type:
                    type: string
                    enum:
                    - claude
                    - codex
                    - command
                    - acp
                    - qwen
                    - opencode
                    - gemini
                    - copilot
                    description: "Default: `claude`."
                  model:
                    type: string
                    description: A model name or alias that the agent CLI knows.
                  permissions:
                    type: string
                    enum:
                    - confined
                    - full
                    description: "Default: `confined`. A `command` agent is never confined."
                  command:
                    type: array
                    items:
                      type: string
                    description: "For `type: acp` or `type: command`: the program and its arguments. A `command` agent gets the prompt on stdin."
                  session:
                    type: string
                    description: A session of this agent to continue; `execbro sessions` lists them.
                  allowDomains:
                    type: array
                    items:
                      type: string
                    description: >-
                      Hosts that a confined agent's commands and web fetches may reach, besides the
                      repo's package registries.
                  allowLocalBinding:
                    type: boolean
                    description: "Whether a confined agent's commands may listen on and connect to local ports on macOS. Default: false."
                  mcpServers:
                    type: array
                    items:
                      type: string
                    description: >-
                      Names of your MCP servers whose tools the agent may call, besides execbro's and
                      those that your own rules allow.
                  env:
                    type: array
                    items:
                      type: string
                    description: >-
                      The names of credentials, from the `envFile` or the controller, that the agent
                      and the Repo's commands get.
                  stateDirectories:
                    type: array
                    items:
                      type: string
                    description: "For a confined ACP agent: directories outside the worktree in which it stores its sessions and login."
                description: The agent. Fields left out come from the Repo.
              dependsOn:
                type: array
                items:
                  type: string
                description: Tasks that must succeed first. This one starts from their branches.
              suspend:
                type: boolean
                description: Stop, keep the worktree and session, and wait.
              timeout:
                type: string
                maxLength: 60
                pattern: >-
                  ^([1-9][0-9]{0,5}((\.[0-9]{1,2})?
                  *(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)| *(months?|years?))|0\.[1-9][0-9]?
                  *(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?))(
                  *([0-9][0-9]{0,5}((\.[0-9]{1,2})? *(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)|
                  *(months?|years?))|0\.[1-9][0-9]?
                  *(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)))*$
                description: "The most work time, such as `90m`; waiting does not count. Default: `2h`."
              budgetUsd:
                type: number
                description: Stop the agent once it has spent this many US dollars.
              priority:
                type: integer
                minimum: -2147483648
                maximum: 2147483647
                description: "A higher one goes first in the queue. Default: 0."
              review:
                type: array
                items:
                  type: string
                  enum:
                  - plan
                  - delivery
                description: Gates that wait for a user's approval, in addition to the Repo's.
              delivery:
                type: string
                enum:
                - branch
                - push
                - pullRequest
                - direct
                description: "What happens to the finished branch. Default: `branch`, which stays local."
              ticket:
                type: object
                properties:
                  url:
                    type: string
                    description: Its page, to which the pull request refers.
                  images:
                    type: array
                    items:
                      type: string
                    description: >-
                      The URLs of its images, which are downloaded for the agent from the ticket's
                      tracker.
                  envFile:
                    type: string
                    description: "A dotenv file with the tracker's token. Default: the Repo's `envFile`."
                required:
                - url
                description: "Set by a TaskSource: the ticket that the Task is for."
              hostSelector:
                type: object
                additionalProperties:
                  type: string
                description: "In a fleet: labels that its Host must have."
            description: A piece of work for an agent.
            x-kubernetes-validations:
            - rule: "!has(self.promptFile)"
              message: kubectl cannot read promptFile; write the prompt in, or use `execbro apply`
          status:
            type: object
            properties:
              phase:
                type: string
                enum:
                - Queued
                - Preparing
                - Running
                - AwaitingApproval
                - Finishing
                - Succeeded
                - Failed
                - Cancelled
                description: The Task's lifecycle phase.
              reason:
                type: string
                description: One word for what the Task is doing or waiting for, or why it ended.
              message:
                type: string
                description: "`reason` as a sentence."
              observedGeneration:
                type: integer
                minimum: 0
                description: The `metadata.generation` that this status describes.
              attempt:
                type: integer
                maximum: 4294967295
                minimum: 0
                description: Starts at 1, and goes up with each `retry`.
              resolution:
                type: string
                enum:
                - Changed
                - NoChanges
                - NeedsDecisions
                description: Whether the branch differs from where it started, or the agent stopped to ask.
              baseBranch:
                type: string
                description: The branch that the work started from.
              baseCommit:
                type: string
                description: The commit that the work started from.
              excludedCommits:
                type: array
                items:
                  type: string
                description: >-
                  Commits of the base branch that the work leaves out, as unpushed or since
                  removed; at most 20.
              branch:
                type: string
                description: The branch that holds the work.
              commit:
                type: string
                description: The branch's last commit.
              protectedChanges:
                type: array
                items:
                  type: object
                  properties:
                    path:
                      type: string
                      description: Relative to the repository's root.
                    kind:
                      type: string
                      enum:
                      - CI
                      - Check
                      - Test
                      - Hook
                      - Flow
                      - Custom
                      description: Why the path is protected.
                    description:
                      type: string
                      description: What changed.
                  required:
                  - path
                  - kind
                  - description
                description: >-
                  The commit's changes to CI, hooks, flows, tests, the checks' inputs and the
                  Repo's `protectedPaths`.
              checks:
                type: array
                items:
                  type: object
                  properties:
                    command:
                      type: string
                      description: As in the Repo's `checks`.
                    outcome:
                      type: string
                      enum:
                      - Passed
                      - Failed
                      - AlreadyFailing
                      - NotRun
                      description: The result on the Task's commit, compared with the base commit's.
                    output:
                      type: string
                      description: >-
                        For `Failed`, an excerpt of the new failures. For `AlreadyFailing`, an excerpt
                        of the output.
                  required:
                  - command
                  - outcome
                description: The result of each of the Repo's checks on `commit`.
              earlierBranches:
                type: array
                items:
                  type: string
                description: The branches of earlier attempts.
              saved:
                type: array
                items:
                  type: string
                description: Git references to work that did not belong on the branch.
              worktree:
                type: string
                description: Set while the worktree exists.
              sessionId:
                type: string
                description: The agent CLI's session.
              metroPort:
                type: integer
                minimum: 0
                maximum: 65535
                description: Set while the Task holds the port.
              devices:
                type: array
                items:
                  type: object
                  properties:
                    slot:
                      type: string
                      description: The DeviceSlot's name.
                    platform:
                      type: string
                      enum:
                      - ios
                      - android
                      - web
                      description: The kind of device.
                  required:
                  - slot
                  - platform
                description: The devices that the Task holds.
              proof:
                type: object
                properties:
                  commit:
                    type: string
                    description: The commit that was loaded.
                  baseCommit:
                    type: string
                    description: The commit that it was compared with.
                  strength:
                    type: string
                    enum:
                    - Verified
                    - NoVisibleChange
                    - Launched
                    - Unverified
                    description: How much the comparison showed.
                  devices:
                    type: array
                    items:
                      type: object
                      properties:
                        slot:
                          type: string
                          description: The DeviceSlot's name.
                        platform:
                          type: string
                          enum:
                          - ios
                          - android
                          - web
                          description: The kind of device.
                      required:
                      - slot
                      - platform
                    description: The devices that it was loaded on.
                  screenshots:
                    type: array
                    items:
                      type: string
                    description: One per device, in the same order.
                  covers:
                    type: string
                    enum:
                    - Launch
                    - SignIn
                    - Flows
                    description: How far the app was driven.
                  flows:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                          description: As the agent named it, or its path in the Repo's flow directory.
                        file:
                          type: string
                          description: Its steps, which `execbro replay` plays again.
                        screenshots:
                          type: array
                          description: Its last screen on each device.
                          items:
                            type: string
                        verdict:
                          type: string
                          enum:
                          - ShowsChange
                          - ShowsNothing
                          - Passed
                          - NotCompared
                          - Flaky
                          - NotRun
                          - AlreadyFailing
                          - Failed
                          - Regression
                          description: Its strongest verdict on any device.
                      required:
                      - name
                      - file
                      - screenshots
                    description: >-
                      The flows that the agent submitted, added or edited. Each passed on every
                      device from a fresh launch.
                  counts:
                    type: object
                    properties:
                      repoFlows:
                        type: integer
                        minimum: 0
                        description: The Repo's unchanged flows that passed.
                      routes:
                        type: integer
                        minimum: 0
                        description: The routes that rendered.
                      fixedRegressions:
                        type: integer
                        minimum: 0
                        description: Failures of earlier commits of the Task, which the agent fixed.
                      alreadyFailing:
                        type: integer
                        minimum: 0
                        description: Flows and routes that fail on the base commit too.
                      flaky:
                        type: integer
                        minimum: 0
                        description: Flows and routes whose result changed when they were repeated.
                      notRun:
                        type: integer
                        minimum: 0
                        description: Flows that could not be run.
                      notCompared:
                        type: integer
                        minimum: 0
                        description: Flows that passed, and could not be run on the base commit.
                      exceptions:
                        type: integer
                        minimum: 0
                        description: Exceptions that the app threw while the agent drove the final code.
                    description: Counts of the entries in the report's `proof.json`.
                required:
                - commit
                - devices
                - screenshots
                description: What was loaded on a device.
              verdict:
                type: object
                properties:
                  kind:
                    type: string
                    enum:
                    - Proceed
                    - NeedsDecisions
                    description: Whether the agent goes on.
                  text:
                    type: string
                    description: Its plan or its decisions, in Markdown.
                  declaredAt:
                    type: string
                    description: When it was declared.
                  afterEdits:
                    type: boolean
                    description: The worktree had been edited by then.
                required:
                - kind
                - text
                - declaredAt
                - afterEdits
                description: What the agent declared before it edited.
              plan:
                type: string
                description: "With `review: [plan]`: the latest plan."
              approval:
                type: object
                properties:
                  gate:
                    type: string
                    enum:
                    - plan
                    - delivery
                    description: The gate that it waits at.
                  hash:
                    type: string
                    description: The plan's hash, or the commit. An approval is valid only for this value.
                required:
                - gate
                - hash
                description: Set while the Task awaits approval.
              turns:
                type: array
                items:
                  type: object
                  description: >-
                    The Task's state when a user rejected its work or replied, and the user's
                    message.
                  properties:
                    reason:
                      type: string
                      description: The Task's `reason` at the time.
                    commit:
                      type: string
                      description: The branch's commit at the time.
                    agent:
                      type: string
                      description: The agent's plan, decisions or final message.
                    reply:
                      type: string
                      description: The user's message.
                    time:
                      type: string
                      description: When the reply was received.
                  required:
                  - reason
                  - reply
                  - time
                description: One for each reply and rejection.
              deliveryURL:
                type: string
                description: The pull request, or the page on which to open one.
              pullRequest:
                type: object
                properties:
                  url:
                    type: string
                    description: The pull request's page.
                  state:
                    type: string
                    enum:
                    - Open
                    - Merged
                    - Closed
                    description: Whether it is open, merged or closed.
                required:
                - url
                - state
                description: Set once the pull request was merged or closed.
              reportURL:
                type: string
                description: Where the report is published.
              timeSpent:
                type: object
                additionalProperties:
                  type: number
                description: Seconds spent, by activity.
              agentSummary:
                type: string
                description: The agent's final message, which is not verified.
              denied:
                type: array
                items:
                  type: object
                  properties:
                    action:
                      type: string
                      description: What it tried.
                    remedy:
                      type: string
                      description: The setting that would allow it.
                  required:
                  - action
                  - remedy
                description: What a confined agent was not allowed to do.
              warnings:
                type: array
                items:
                  type: string
                description: Things that a reviewer should know.
              costUsd:
                type: number
                description: As the agent CLI reports it.
              inputTokens:
                type: integer
                minimum: 0
                description: Cached tokens included.
              outputTokens:
                type: integer
                minimum: 0
                description: As the agent CLI reports them.
              host:
                type: string
                description: "In a fleet: the Host that the Task is assigned to."
              epoch:
                type: integer
                maximum: 4294967295
                minimum: 0
                description: "In a fleet: the number of hosts that the Task has been assigned to."
              checkpoint:
                type: object
                properties:
                  ref:
                    type: string
                    description: The reference on the Repo's remote.
                  commit:
                    type: string
                    description: The commit that it points at.
                  baseCommit:
                    type: string
                    description: The commit that this work started from.
                  attempt:
                    type: integer
                    maximum: 4294967295
                    minimum: 0
                    description: The attempt that it belongs to.
                required:
                - ref
                - commit
                - baseCommit
                - attempt
                description: "In a fleet: the Task's latest commit that any host can fetch."
              reportSummary:
                type: string
                description: "In a fleet: the start of the Task's report."
              artifacts:
                type: string
                description: "In a fleet: the report directory, as `HOST:PATH`."
              startedAt:
                type: string
                description: When it left the queue.
              endedAt:
                type: string
                description: When its work was saved.
              workSeconds:
                type: number
                description: Time that counts towards `spec.timeout`.
              conditions:
                type: array
                items:
                  type: object
                  description: One fact about an object, in the Kubernetes form.
                  properties:
                    type:
                      type: string
                      enum:
                      - Accepted
                      - WorkspaceReady
                      - DevicesReady
                      - ChecksPassed
                      - Verified
                      - Delivered
                      - Complete
                      - Ready
                      - Synced
                      description: The aspect of the object that the condition describes.
                    status:
                      type: string
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      description: Whether the condition is true.
                    reason:
                      type: string
                      description: The cause of `status`, as one word.
                    message:
                      type: string
                      description: The cause of `status`, as a sentence.
                    lastTransitionTime:
                      type: string
                      description: When `status` last changed.
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                description: Whether each pipeline step has passed, or why not.
              progress:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: The controller's internal state. Its fields may change between versions.
            description: Written by the controller, and ignored in files.
        required:
        - spec
        description: A piece of work for an agent.
        x-kubernetes-validations:
        - rule: "!self.metadata.name.endsWith('.lock')"
          message: git allows no name that ends in .lock
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tasksources.execbro.dev
spec:
  group: execbro.dev
  scope: Namespaced
  names:
    kind: TaskSource
    singular: tasksource
    plural: tasksources
    shortNames:
    - ts
    categories:
    - execbro
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Repo
      type: string
      jsonPath: .spec.template.repo
      priority: 0
    - name: Synced
      type: string
      jsonPath: .status.conditions[?(@.type=="Synced")].status
      priority: 0
    - name: Active
      type: string
      jsonPath: .status.activeTasks
      priority: 0
    - name: Waiting
      type: string
      jsonPath: .status.waitingTickets
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Synced")].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        type: object
        properties:
          apiVersion:
            type: string
            enum:
            - execbro.dev/v1alpha1
            description: Always `execbro.dev/v1alpha1`.
          kind:
            type: string
            enum:
            - TaskSource
            description: The kind of object.
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 100
          spec:
            type: object
            properties:
              github:
                type: object
                properties:
                  labels:
                    type: array
                    items:
                      type: string
                    description: An open issue must have all of them.
                  project:
                    type: string
                    description: "Such as `team/shop`. Default: the project of the Repo's remote."
                required:
                - labels
                description: GitHub issues, read with `gh`.
              gitlab:
                type: object
                properties:
                  labels:
                    type: array
                    items:
                      type: string
                    description: An open issue must have all of them.
                  project:
                    type: string
                    description: "Such as `team/shop`. Default: the project of the Repo's remote."
                required:
                - labels
                description: GitLab issues, read with `GITLAB_TOKEN`.
              linear:
                type: object
                properties:
                  labels:
                    type: array
                    items:
                      type: string
                    description: An open issue must have all of them.
                  team:
                    type: string
                    description: "A team's key, such as `ENG`. Default: any team."
                  project:
                    type: string
                    description: "A project's name. Default: any project, or none."
                required:
                - labels
                description: Linear issues, read with `LINEAR_API_KEY`.
              jira:
                type: object
                properties:
                  jql:
                    type: string
                    description: Selects the issues. Those whose status is in the category Done are left out.
                required:
                - jql
                description: >-
                  Jira issues, read with `JIRA_BASE_URL` and `JIRA_API_TOKEN`; for Cloud also
                  `JIRA_EMAIL`.
              ticket:
                type: string
                description: The URL of one ticket, whose text you vouch for.
              schedule:
                type: string
                description: A cron expression, such as `0 2 * * 1`.
              timeZone:
                type: string
                description: "The time zone of `schedule`, such as `Europe/Paris`. Default: UTC."
              interval:
                type: string
                maxLength: 60
                pattern: >-
                  ^([1-9][0-9]{0,5}((\.[0-9]{1,2})?
                  *(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)| *(months?|years?))|0\.[1-9][0-9]?
                  *(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?))(
                  *([0-9][0-9]{0,5}((\.[0-9]{1,2})? *(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)|
                  *(months?|years?))|0\.[1-9][0-9]?
                  *(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)))*$
                description: "How often to poll the tracker. Default: `1m`."
              maxActiveTasks:
                type: integer
                maximum: 4294967295
                minimum: 0
                description: "No Task is created while this many have not ended. Default: 3."
              maxEndedTasks:
                type: integer
                maximum: 4294967295
                minimum: 0
                description: "How many ended Tasks of `schedule` are retained. Default: 10."
              envFile:
                type: string
                description: "A dotenv file with the tracker's token. Default: the Repo's `envFile`."
              suspend:
                type: boolean
                description: Create no Tasks. The tickets of existing Tasks are still updated.
              template:
                type: object
                properties:
                  repo:
                    type: string
                    description: The name of the Repo to work on. A synced Task may leave it out.
                  title:
                    type: string
                    description: "One line for the commit and the report. Default: the prompt's first line."
                  prompt:
                    type: string
                    description: What to do.
                  promptFile:
                    type: string
                    description: A file that holds the prompt, relative to this one.
                  baseBranch:
                    type: string
                    description: "Where to start. Default: the Repo's base branch."
                  verifyCommit:
                    type: string
                    description: |-
                      The full ID of an existing commit to verify against its base, instead of making a change. An agent runs only if
                      this Task sets `agent`, and only writes flows.
                  branch:
                    type: string
                    description: "The branch to create and push; `{name}` is the Task's name. Default: the Repo's `branchTemplate`."
                  devices:
                    type: array
                    items:
                      type: object
                      properties:
                        platform:
                          type: string
                          enum:
                          - ios
                          - android
                          - web
                          description: The kind of device.
                        deviceId:
                          type: string
                          description: Pins one slot, by its `deviceId` or its name.
                      required:
                      - platform
                    description: "What the agent gets if it asks. Default: one device of the first platform that has a slot."
                  verify:
                    type: string
                    enum:
                    - auto
                    - onRequest
                    - required
                    description: "When the final commit is loaded on a device. Default: `auto`."
                  eager:
                    type: boolean
                    description: Take the devices and start the app before the agent starts.
                  parallel:
                    type: boolean
                    description: Hold devices while other parallel Tasks hold theirs.
                  forceDevice:
                    type: boolean
                    description: >-
                      Allocate a device even if a user is using it. A browser is always private, so
                      `web` ignores this.
                  forceRebuild:
                    type: boolean
                    description: Build the native app even if it is cached. `web` has none, so it ignores this.
                  agent:
                    type: object
                    properties:
                      type:
                        type: string
                        enum:
                        - claude
                        - codex
                        - command
                        - acp
                        - qwen
                        - opencode
                        - gemini
                        - copilot
                        description: "Default: `claude`."
                      model:
                        type: string
                        description: A model name or alias that the agent CLI knows.
                      permissions:
                        type: string
                        enum:
                        - confined
                        - full
                        description: "Default: `confined`. A `command` agent is never confined."
                      command:
                        type: array
                        items:
                          type: string
                        description: "For `type: acp` or `type: command`: the program and its arguments. A `command` agent gets the prompt on stdin."
                      session:
                        type: string
                        description: A session of this agent to continue; `execbro sessions` lists them.
                      allowDomains:
                        type: array
                        items:
                          type: string
                        description: >-
                          Hosts that a confined agent's commands and web fetches may reach, besides the
                          repo's package registries.
                      allowLocalBinding:
                        type: boolean
                        description: "Whether a confined agent's commands may listen on and connect to local ports on macOS. Default: false."
                      mcpServers:
                        type: array
                        items:
                          type: string
                        description: >-
                          Names of your MCP servers whose tools the agent may call, besides execbro's and
                          those that your own rules allow.
                      env:
                        type: array
                        items:
                          type: string
                        description: >-
                          The names of credentials, from the `envFile` or the controller, that the agent
                          and the Repo's commands get.
                      stateDirectories:
                        type: array
                        items:
                          type: string
                        description: "For a confined ACP agent: directories outside the worktree in which it stores its sessions and login."
                    description: The agent. Fields left out come from the Repo.
                  dependsOn:
                    type: array
                    items:
                      type: string
                    description: Tasks that must succeed first. This one starts from their branches.
                  suspend:
                    type: boolean
                    description: Stop, keep the worktree and session, and wait.
                  timeout:
                    type: string
                    maxLength: 60
                    pattern: >-
                      ^([1-9][0-9]{0,5}((\.[0-9]{1,2})?
                      *(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)| *(months?|years?))|0\.[1-9][0-9]?
                      *(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?))(
                      *([0-9][0-9]{0,5}((\.[0-9]{1,2})? *(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)|
                      *(months?|years?))|0\.[1-9][0-9]?
                      *(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)))*$
                    description: "The most work time, such as `90m`; waiting does not count. Default: `2h`."
                  budgetUsd:
                    type: number
                    description: Stop the agent once it has spent this many US dollars.
                  priority:
                    type: integer
                    minimum: -2147483648
                    maximum: 2147483647
                    description: "A higher one goes first in the queue. Default: 0."
                  review:
                    type: array
                    items:
                      type: string
                      enum:
                      - plan
                      - delivery
                    description: Gates that wait for a user's approval, in addition to the Repo's.
                  delivery:
                    type: string
                    enum:
                    - branch
                    - push
                    - pullRequest
                    - direct
                    description: "What happens to the finished branch. Default: `branch`, which stays local."
                  ticket:
                    type: object
                    properties:
                      url:
                        type: string
                        description: Its page, to which the pull request refers.
                      images:
                        type: array
                        items:
                          type: string
                        description: >-
                          The URLs of its images, which are downloaded for the agent from the ticket's
                          tracker.
                      envFile:
                        type: string
                        description: "A dotenv file with the tracker's token. Default: the Repo's `envFile`."
                    required:
                    - url
                    description: "Set by a TaskSource: the ticket that the Task is for."
                  hostSelector:
                    type: object
                    additionalProperties:
                      type: string
                    description: "In a fleet: labels that its Host must have."
                description: The spec of each Task. A ticket is added to its prompt as quoted data.
            required:
            - template
            description: Creates one Task for each ticket, or for each tick of a schedule.
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                minimum: 0
                description: The `metadata.generation` that this status describes.
              activeTasks:
                type: integer
                minimum: 0
                description: How many of its Tasks have not ended.
              waitingTickets:
                type: integer
                minimum: 0
                description: How many tickets wait because of `maxActiveTasks` or `suspend`.
              tickets:
                type: array
                items:
                  type: object
                  properties:
                    id:
                      type: string
                      description: The ticket's id in the tracker's API.
                    url:
                      type: string
                      description: The ticket's page.
                    task:
                      type: string
                      description: The name of its Task.
                    progress:
                      type: object
                      description: The controller's internal state. Its fields may change between versions.
                      x-kubernetes-preserve-unknown-fields: true
                description: The tickets that have a Task, until both have ended.
              skipped:
                type: array
                items:
                  type: object
                  properties:
                    url:
                      type: string
                      description: The ticket's page.
                    message:
                      type: string
                      description: Why it gets no Task.
                    version:
                      type: string
                      description: The ticket is examined again once its version differs from this.
                  required:
                  - url
                  - message
                  - version
                description: The selected tickets that get no Task.
              lastScheduleTime:
                type: string
                description: The last tick that got a Task.
              nextScheduleTime:
                type: string
                description: The next tick.
              conditions:
                type: array
                items:
                  type: object
                  description: One fact about an object, in the Kubernetes form.
                  properties:
                    type:
                      type: string
                      enum:
                      - Accepted
                      - WorkspaceReady
                      - DevicesReady
                      - ChecksPassed
                      - Verified
                      - Delivered
                      - Complete
                      - Ready
                      - Synced
                      description: The aspect of the object that the condition describes.
                    status:
                      type: string
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      description: Whether the condition is true.
                    reason:
                      type: string
                      description: The cause of `status`, as one word.
                    message:
                      type: string
                      description: The cause of `status`, as a sentence.
                    lastTransitionTime:
                      type: string
                      description: When `status` last changed.
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                description: "`Synced`: whether the source works, or why not."
              progress:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: The controller's internal state. Its fields may change between versions.
            description: Written by the controller, and ignored in files.
        required:
        - spec
        description: Creates one Task for each ticket, or for each tick of a schedule.
        x-kubernetes-validations:
        - rule: "!self.metadata.name.endsWith('.lock')"
          message: git allows no name that ends in .lock
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pullrequests.execbro.dev
spec:
  group: execbro.dev
  scope: Namespaced
  names:
    kind: PullRequest
    singular: pullrequest
    plural: pullrequests
    shortNames:
    - pr
    categories: []
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: State
      type: string
      jsonPath: .status.state
      priority: 0
    - name: Reason
      type: string
      jsonPath: .status.reason
      priority: 0
    - name: Checks
      type: string
      jsonPath: .status.checks
      priority: 0
    - name: Synced
      type: string
      jsonPath: .status.conditions[?(@.type=="Synced")].status
      priority: 0
    - name: URL
      type: string
      jsonPath: .spec.url
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        type: object
        properties:
          apiVersion:
            type: string
            enum:
            - execbro.dev/v1alpha1
            description: Always `execbro.dev/v1alpha1`.
          kind:
            type: string
            enum:
            - PullRequest
            description: The kind of object.
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 100
          spec:
            type: object
            properties:
              taskUid:
                type: string
                description: The Task's uid.
              repo:
                type: string
                description: The Repo whose `pullRequest` settings and `envFile` apply.
              url:
                type: string
                description: Its page on GitHub or GitLab.
              commit:
                type: string
                description: The commit that the Task delivered last.
            required:
            - taskUid
            - repo
            - url
            - commit
            description: >-
              The pull request of the Task of the same name. The controller creates it;
              deleting it stops the following.
          status:
            type: object
            properties:
              state:
                type: string
                enum:
                - Open
                - Merged
                - Closed
                description: As the forge last reported it.
              reason:
                type: string
                enum:
                - Watching
                - FollowingUp
                - WaitingForTask
                - RoundLimit
                - BudgetSpent
                - BaseChanged
                - NotFollowed
                - Merged
                - Closed
                description: One word for what the controller does about it.
              message:
                type: string
                description: "`reason` as a sentence."
              observedGeneration:
                type: integer
                minimum: 0
                description: The `metadata.generation` that this status describes.
              headCommit:
                type: string
                description: >-
                  The forge's head commit, which differs from `spec.commit` after someone else's
                  push.
              checks:
                type: string
                enum:
                - Passing
                - Pending
                - Failing
                description: The forge's checks of `headCommit`, if it has any.
              alreadyFailing:
                type: array
                items:
                  type: string
                description: >-
                  The failed checks that fail on the base branch too, and so were not sent to the
                  agent.
              rounds:
                type: array
                items:
                  type: object
                  properties:
                    cause:
                      type: string
                      description: Such as `1 failed check and 2 review comments`.
                    startedAt:
                      type: string
                      description: When the Task was asked.
                  required:
                  - cause
                  - startedAt
                description: One for each time that the work went back to the Task.
              lastActivityAt:
                type: string
                description: When a push, review, comment or failed check was last seen.
              conditions:
                type: array
                items:
                  type: object
                  description: One fact about an object, in the Kubernetes form.
                  properties:
                    type:
                      type: string
                      enum:
                      - Accepted
                      - WorkspaceReady
                      - DevicesReady
                      - ChecksPassed
                      - Verified
                      - Delivered
                      - Complete
                      - Ready
                      - Synced
                      description: The aspect of the object that the condition describes.
                    status:
                      type: string
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      description: Whether the condition is true.
                    reason:
                      type: string
                      description: The cause of `status`, as one word.
                    message:
                      type: string
                      description: The cause of `status`, as a sentence.
                    lastTransitionTime:
                      type: string
                      description: When `status` last changed.
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                description: "`Synced`: whether the last poll succeeded."
              progress:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: The controller's internal state. Its fields may change between versions.
            description: Written by the controller, and ignored in files.
        required:
        - spec
        description: >-
          The pull request of the Task of the same name. The controller creates it;
          deleting it stops the following.
        x-kubernetes-validations:
        - rule: "!self.metadata.name.endsWith('.lock')"
          message: git allows no name that ends in .lock
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: requests.execbro.dev
spec:
  group: execbro.dev
  scope: Namespaced
  names:
    kind: Request
    singular: request
    plural: requests
    shortNames:
    - req
    categories: []
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Task
      type: string
      jsonPath: .spec.task
      priority: 0
    - name: Action
      type: string
      jsonPath: .spec.action
      priority: 0
    - name: Phase
      type: string
      jsonPath: .status.phase
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        type: object
        properties:
          apiVersion:
            type: string
            enum:
            - execbro.dev/v1alpha1
            description: Always `execbro.dev/v1alpha1`.
          kind:
            type: string
            enum:
            - Request
            description: The kind of object.
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 100
          spec:
            type: object
            properties:
              task:
                type: string
                description: The Task's name.
              taskUid:
                type: string
                description: "The Task's uid, so that the Request never applies to a later Task of the same name. Default: any."
              attempt:
                type: integer
                maximum: 4294967295
                minimum: 0
                description: "The attempt that the Request applies to. Default: the current one."
              action:
                type: string
                enum:
                - provision
                - rebuild
                - cancel
                - retry
                - attach
                - verdict
                - finish
                - approve
                - reject
                - reply
                - rebase
                - deliver
                - report
                - record
                description: The requested action.
              details:
                type: object
                properties:
                  text:
                    type: string
                    description: "For `verdict`, `reject` and `reply`: the message."
                  verdict:
                    type: string
                    enum:
                    - Proceed
                    - NeedsDecisions
                    description: For `verdict`.
                  finish:
                    type: object
                    properties:
                      outcome:
                        type: string
                        enum:
                        - done
                        - blocked
                        description: "`done` if the whole task is complete, otherwise `blocked`."
                      summary:
                        type: string
                        description: "Markdown for the reviewer: what changed, what was tested and what was assumed; or what blocks the task."
                      commitMessage:
                        type: string
                        description: "The message of this turn's commit, in the repository's convention. Default: the Task's title."
                      title:
                        type: string
                        description: "The pull request's title, in at most 72 characters. Default: the Task's title."
                    required:
                    - outcome
                    - summary
                    description: For `finish`.
                  hash:
                    type: string
                    description: "For `approve` and `reject`: the `status.approval.hash` that was shown."
                  delivery:
                    type: string
                    enum:
                    - branch
                    - push
                    - pullRequest
                    - direct
                    description: "For `deliver`: overrides the Task's delivery mode."
                  from:
                    type: string
                    enum:
                    - outcome
                    - analysis
                    - report
                    - filmstrip
                    - chapters
                    - publish
                    description: "For `report`: the first stage to make again."
                  model:
                    type: string
                    description: "For `report`: the model that writes the summary."
                  pullRequest:
                    type: object
                    properties:
                      url:
                        type: string
                        description: The pull request's page.
                      state:
                        type: string
                        enum:
                        - Open
                        - Merged
                        - Closed
                        description: Whether it is open, merged or closed.
                    required:
                    - url
                    - state
                    description: "For `record`: what has become of the Task's pull request."
                description: Additional parameters of some actions.
              awaited:
                type: boolean
                description: >-
                  The sender waits for the response. Otherwise a rejection is added to the Task's
                  warnings.
            required:
            - task
            - action
            description: >-
              A one-time request about a Task. Commands write Requests; only that Task's
              reconciler acts on them.
          status:
            type: object
            properties:
              phase:
                type: string
                enum:
                - Pending
                - Done
                - Failed
                description: Whether the Request has been handled.
              message:
                type: string
                description: The response message.
              screenshots:
                type: array
                items:
                  type: string
                description: "After `provision`: what each device showed."
            description: Written by the controller, and ignored in files.
        required:
        - spec
        description: >-
          A one-time request about a Task. Commands write Requests; only that Task's
          reconciler acts on them.
        x-kubernetes-validations:
        - rule: "!self.metadata.name.endsWith('.lock')"
          message: git allows no name that ends in .lock
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: operations.execbro.dev
spec:
  group: execbro.dev
  scope: Namespaced
  names:
    kind: Operation
    singular: operation
    plural: operations
    shortNames:
    - op
    categories: []
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Type
      type: string
      jsonPath: .spec.type
      priority: 0
    - name: Phase
      type: string
      jsonPath: .status.phase
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        type: object
        properties:
          apiVersion:
            type: string
            enum:
            - execbro.dev/v1alpha1
            description: Always `execbro.dev/v1alpha1`.
          kind:
            type: string
            enum:
            - Operation
            description: The kind of object.
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 100
          spec:
            type: object
            properties:
              type:
                type: string
                enum:
                - start
                - build
                - test
                - launch
                - logs
                description: The type of operation.
              platform:
                type: string
                enum:
                - ios
                - android
                - web
                description: The target platform.
              worktree:
                type: string
                description: The workspace. A Task's build works on a scratch copy of it.
              appDir:
                type: string
                description: The app directory, relative to `worktree`.
              included:
                type: array
                items:
                  type: string
                description: Ignored files that the copy needs too.
              envFile:
                type: string
                description: A dotenv file of variables for the build.
              env:
                type: array
                items:
                  type: string
                description: The credentials in the controller's environment that the build gets, by name.
              toolDirs:
                type: array
                items:
                  type: string
                description: Directories to prepend to `PATH`.
              planned:
                type: object
                properties:
                  planId:
                    type: string
                    description: The plan's id.
                  command:
                    type: object
                    properties:
                      executable:
                        type: string
                        description: The program.
                      args:
                        type: array
                        items:
                          type: string
                        description: "`{serial}` stands for the emulator's adb serial, which is known only once it has booted."
                      cwd:
                        type: string
                        description: The working directory.
                      env:
                        type: object
                        additionalProperties:
                          type: string
                        description: Variables to add.
                    required:
                    - executable
                    - args
                    - cwd
                    - env
                    description: What is run.
                  dialect:
                    type: string
                    enum:
                    - metro
                    - expo-run
                    - react-native-run
                    - flutter-run
                    - flutter-build
                    - flutter-test
                    - xcode-launch
                    - logs
                    - build
                    - tests
                    - shared-build
                    description: The format of the command's output.
                  source:
                    type: string
                    description: The fingerprint of the source that the plan is bound to.
                  leftOut:
                    type: array
                    items:
                      type: string
                    description: Directories that the command generates, which are excluded from the source.
                  device:
                    type: string
                    description: A simulator's UDID or an AVD's name.
                  slot:
                    type: string
                    description: The DeviceSlot to hold.
                  port:
                    type: integer
                    minimum: 0
                    maximum: 65535
                    description: The port to hold.
                required:
                - planId
                - command
                - dialect
                - source
                - leftOut
                description: The command from the plan. A Task's build has none.
              cancel:
                type: boolean
                description: Terminate the Operation and every process that it started.
            required:
            - type
            - worktree
            - appDir
            description: "One run on a project: an applied plan, or a native build that exists while any Task needs it."
          status:
            type: object
            properties:
              phase:
                type: string
                enum:
                - Running
                - Succeeded
                - Cancelled
                - Waiting
                - Failed
                - Error
                description: The state of the process. The work may complete long before the process exits.
              message:
                type: string
                description: What it waits for, or why it ended.
              milestones:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                      description: What was reached.
                    time:
                      type: string
                      description: When.
                    evidence:
                      type: string
                      description: The line of output that showed it.
                  required:
                  - name
                  - time
                description: The milestones reached, in order.
              diagnostics:
                type: array
                items:
                  type: object
                  properties:
                    severity:
                      type: string
                      enum:
                      - warning
                      - error
                      description: The diagnostic's severity.
                    code:
                      type: string
                      description: Such as `COMPILER_ERROR`.
                    message:
                      type: string
                      description: The tool's message.
                    fatal:
                      type: boolean
                      description: The work cannot succeed any more, whether or not the process ends.
                    file:
                      type: string
                      description: The source file that it is about.
                    line:
                      type: integer
                      description: The line in that file.
                      maximum: 4294967295
                      minimum: 0
                    column:
                      type: integer
                      description: The column in that line.
                      maximum: 4294967295
                      minimum: 0
                    at:
                      type: string
                      description: When it was printed.
                  required:
                  - severity
                  - code
                  - message
                  - fatal
                  - at
                description: The errors and warnings in its output.
              artifact:
                type: string
                description: The directory that contains a Task's built app.
              pid:
                type: integer
                maximum: 4294967295
                minimum: 0
                description: The command's process.
              exitCode:
                type: integer
                minimum: -2147483648
                maximum: 2147483647
                description: How the command ended.
              signal:
                type: integer
                minimum: -2147483648
                maximum: 2147483647
                description: The signal that ended it instead.
              startedAt:
                type: string
                description: When the Operation acquired its device and port, and started.
              endedAt:
                type: string
                description: When it ended.
              losses:
                type: integer
                maximum: 4294967295
                minimum: 0
                description: Counts runs that were killed from outside.
              observedGeneration:
                type: integer
                minimum: 0
                description: The `metadata.generation` that this status describes.
            description: Written by the controller, and ignored in files.
        required:
        - spec
        description: "One run on a project: an applied plan, or a native build that exists while any Task needs it."
        x-kubernetes-validations:
        - rule: "!self.metadata.name.endsWith('.lock')"
          message: git allows no name that ends in .lock
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hosts.execbro.dev
spec:
  group: execbro.dev
  scope: Namespaced
  names:
    kind: Host
    singular: host
    plural: hosts
    shortNames:
    - ho
    categories: []
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
      priority: 0
    - name: Capacity
      type: string
      jsonPath: .status.capacity
      priority: 0
    - name: Platforms
      type: string
      jsonPath: .status.platforms
      priority: 0
    - name: Agents
      type: string
      jsonPath: .status.agents
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        type: object
        properties:
          apiVersion:
            type: string
            enum:
            - execbro.dev/v1alpha1
            description: Always `execbro.dev/v1alpha1`.
          kind:
            type: string
            enum:
            - Host
            description: The kind of object.
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 100
          spec:
            type: object
            properties:
              unschedulable:
                type: boolean
                description: Finish the assigned Tasks, and accept no more.
            description: >-
              One machine of a fleet. Its controller makes it, and it exists only on
              Kubernetes.
          status:
            type: object
            properties:
              version:
                type: string
                description: The host's execbro version.
              capacity:
                type: integer
                minimum: 0
                description: The maximum number of concurrent Tasks, excluding those that hold devices.
              agents:
                type: array
                items:
                  type: string
                  enum:
                  - claude
                  - codex
                  - command
                  - acp
                  - qwen
                  - opencode
                  - gemini
                  - copilot
                description: The agents that are installed and logged in.
              platforms:
                type: array
                items:
                  type: string
                  enum:
                  - ios
                  - android
                  - web
                  description: In the order that a Task with no `devices` prefers them.
                description: The platforms for which the host has a usable slot.
              slots:
                type: array
                items:
                  type: object
                  properties:
                    names:
                      type: array
                      description: The slot's name, followed by its aliases.
                      items:
                        type: string
                    platform:
                      type: string
                      enum:
                      - ios
                      - android
                      - web
                      description: The kind of device.
                    usable:
                      type: boolean
                      description: Whether the slot is enabled and its device exists.
                    state:
                      type: string
                      enum:
                      - "Off"
                      - Booting
                      - Booted
                      - ShuttingDown
                      - Unavailable
                      description: What the device is doing.
                    holder:
                      type: string
                      description: The Task that holds it.
                  required:
                  - names
                  - platform
                  - usable
                  - state
                description: Its DeviceSlots.
              repos:
                type: object
                additionalProperties:
                  type: string
                description: For each Repo, `Ready` or why this host cannot use it.
              observedGeneration:
                type: integer
                minimum: 0
                description: The `metadata.generation` that this status describes.
              conditions:
                type: array
                items:
                  type: object
                  description: One fact about an object, in the Kubernetes form.
                  properties:
                    type:
                      type: string
                      enum:
                      - Accepted
                      - WorkspaceReady
                      - DevicesReady
                      - ChecksPassed
                      - Verified
                      - Delivered
                      - Complete
                      - Ready
                      - Synced
                      description: The aspect of the object that the condition describes.
                    status:
                      type: string
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      description: Whether the condition is true.
                    reason:
                      type: string
                      description: The cause of `status`, as one word.
                    message:
                      type: string
                      description: The cause of `status`, as a sentence.
                    lastTransitionTime:
                      type: string
                      description: When `status` last changed.
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                description: "`Ready`: whether it is online."
            description: Written by the controller, and ignored in files.
        required:
        - spec
        description: >-
          One machine of a fleet. Its controller makes it, and it exists only on
          Kubernetes.
        x-kubernetes-validations:
        - rule: "!self.metadata.name.endsWith('.lock')"
          message: git allows no name that ends in .lock
