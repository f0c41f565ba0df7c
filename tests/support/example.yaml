experiment_id: first-study
design: memory
environment:
  game: courier
  scenario: parcel
agent:
  max_actions_per_decision: 1
  invalid_output_retries: 1
  technical_retries: 3
budget:
  max_actions: 300
  max_decisions: 300
  max_wall_time_seconds: 3600
  max_cost: 2.00
trials: {pairs: 6, seed: 1}
conditions:
  - id: window
    memory: window
    model: &model
      provider: openai-compatible
      name: my-vlm
      base_url: http://127.0.0.1:8080/v1
      api_key_env: MY_KEY
      price: {input: 1.00, output: 4.00}
  - id: facts
    memory: facts
    model: *model
