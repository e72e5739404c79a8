schema: playcall.lab.v1
id: signup-computer-use
title: Sign-up, tried by a persona
subject: {source: app-url, appUrl: "http://127.0.0.1:8765"}
actors:
  - type: openai-computer-use
    persona: hurried-gardener
    lanes: [{id: desktop}, {id: phone, device: mobile}]
    stopWhen: {any: [{id: welcomed, urlPathEquals: /welcome}]}
scenario: {ref: sign-up, mode: dry-run} # `live` calls the model, and costs money
execution: {timeoutMs: 300000, caps: {maxUsd: 0.5}}
