schema: playcall.lab.v1
id: signup-scripted
title: Sign-up, replayed on desktop and mobile
subject: {source: app-url, appUrl: "http://127.0.0.1:8765"}
actors:
  - {type: scripted-browser, count: 2}
scenario: {ref: sign-up, mode: live}
