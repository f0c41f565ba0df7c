# outside.py, with its files wiped each night and with them kept.
# Start from it with: parcelrun init DIR --from examples/outside.yaml
environment: {scenario: errands}
trials: {pairs: 6}
helpers:
  chat: {provider: openai, name: gpt-6-luna}
conditions:
  - id: window
    model: &mine {provider: mcp, name: mine, options: {command: [python, outside.py]}}
  - {id: files, memory: files, model: *mine}
