schema: humanish.scenario.v1
id: sign-up
title: Sign up
goal: Join the Seed Library with a made-up name and email address.
browser:
  steps:
    - {id: open, label: Open the form, action: goto, path: /, expect: {selectorVisible: form}}
    - {id: name, label: Give a name, action: fill, selector: "#name", value: Test Gardener}
    - {id: email, label: Give an address, action: fill, selector: "#email"}
    - id: submit
      label: Sign up
      action: click
      selector: button
      expect: {stateChanged: true, text: Welcome, urlIncludes: /welcome}
