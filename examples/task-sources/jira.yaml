apiVersion: execbro.dev/v1alpha1
kind: TaskSource
metadata:
  name: jira
spec:
  jira:
    jql: project = SHOP AND labels = execbro ORDER BY priority DESC
  # Sets JIRA_BASE_URL and JIRA_API_TOKEN, and for Jira Cloud also JIRA_EMAIL.
  envFile: ~/.config/trackers.env
  maxActiveTasks: 2
  template:
    repo: shop
    delivery: pullRequest
    prompt: Reproduce the bug below with a flow, and then fix it.
