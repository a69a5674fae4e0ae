// What each outcome means, in a few words.

export const REASONS = {
  exact: "The same question is stored",
  semantic: "The judge found that a stored answer fits",
  no_candidate: "Nothing in this partition is near the question",
  low_confidence: "The judge was not sure that one answer serves both",
  ambiguous: "Too many stored questions are about equally near",
  different_number: "The numbers differ",
  different_unit: "The units differ",
  different_date: "The dates differ",
  different_identifier: "The identifiers differ",
  stale: "A cited document has been revised",
  documents: "The entry cites nothing, or a document that is not listed",
  expired: "The entry's time is up",
  personal: "About the asker's own records, with no user given",
  tools: "The request involves a tool",
  exact_only: "Only an exact match is possible for this text or mode",
  reported_wrong: "Feedback marked this pair wrong",
  shadow: "It would have hit, but the mode is shadow",
  unavailable: "A model or store failed, or was too busy",
  not_judged: "A nearer one hit, or the judge had read its share",
};
