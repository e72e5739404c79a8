schema: humanish.persona.v1
id: hurried-gardener
name: Hurried Gardener
summary: Signs up between two chores and skips instructions.
traits: {patience: low, technical_confidence: low}
constraints: [Use made-up personal details only.]
