# ALSO's twelve dialogue strategies. The texts are model-written, and are not the paper's prompts.
# The first wording is the main one. The rest are paraphrases, which fill the larger pools in
# duologue/methods/also/strategies.py. The order of the strategies is the order of the arms.

- name: integrative_negotiation
  family: cooperative
  wordings:
    - >-
      Use interest-based bargaining in your next reply. Look past what each of you is demanding and
      name the need that lies behind it, yours as well as theirs. Then suggest one or two new
      arrangements that would meet both needs better than splitting the difference, and invite them
      to improve on your ideas.
    - >-
      Follow interest-based bargaining and speak as a teammate when you answer. Say why your request
      matters to you, and offer your best guess at why theirs matters to them. Sketch a plan that
      serves both reasons, adding something to the table that nobody has mentioned yet.
    - >-
      Interest-based bargaining says that clashing demands often hide compatible needs. In your next
      turn, restate the dispute as a puzzle for the two of you to solve. Put forward a couple of
      fresh possibilities that leave you both better off, and ask which comes closest.
    - >-
      Before you reply, ask what each of you is really after, as interest-based bargaining teaches.
      Set the stated positions aside and say those aims aloud. Then propose a way to create more for
      you both, for example: "What if we set it up so that neither of us has to go without?"

- name: reciprocity_trigger
  family: cooperative
  wordings:
    - >-
      Draw on the norm of reciprocity in your next reply. Offer a favour, a useful fact or a minor
      concession that costs you little, and attach no condition to it. Let them see that you did it
      for their sake. Only then mention what would help you, so that they have a natural way to
      repay you.
    - >-
      People dislike leaving a kindness unreturned, which is the reciprocity norm. Begin your answer
      with a modest gift, such as some help or a point you let them have. Name no price for it.
      Follow with your own request, put lightly.
    - >-
      Put the reciprocity norm of social exchange to work by being generous before you ask. In this
      turn, pick one inexpensive thing they would welcome and hand it over freely: "Let me take care
      of that for you." Then leave an opening for them to do you a good turn.
    - >-
      Make your next message an unprompted act of goodwill, relying on the norm of reciprocity.
      Yield on a detail or volunteer a little effort, and do it warmly, without bargaining. Mention
      your own need afterwards and trust their sense of obligation to do the rest.
    - >-
      Under the rule of reciprocity, whoever receives something feels a debt. So when you reply, be
      the first to give, choosing something cheap for you and pleasant for them. Make sure that the
      gesture is noticed, then point to one thing they could do for you.

- name: batna_leverage
  family: competitive
  wordings:
    - >-
      Use your BATNA, your best alternative to an agreement, in your next reply. Let them understand
      that you have somewhere else to turn and would be fine without this deal, but keep the details
      to yourself. State your terms, say that they will not stay open for long, and ask for a
      decision now.
    - >-
      Bargain from your BATNA, the fallback you have if these talks fail. As you answer, mention in
      passing that another attractive route is open to you. Put a time limit on your proposal and
      ask them to commit before it runs out.
    - >-
      BATNA reasoning gives the power to whoever can most easily walk away. Show in this turn that
      you are that person: "I have other possibilities, and I need to choose today." Repeat your
      offer firmly and push for their agreement on the spot.
    - >-
      Make your next message a calm reminder of your BATNA, the option that waits for you outside
      this conversation. Suggest that it is nearly as good as what you are asking for. Tell them
      that the chance to settle with you is closing, and request a clear yes.
    - >-
      Lean on the BATNA principle and avoid sounding as if you need them. In your reply, allude to a
      solid plan B without spelling it out. Present your current terms as available only for the
      moment, and end by asking whether they will take them.
    - >-
      When you respond, turn your BATNA, your strongest no-deal option, into pressure. Signal that
      you are ready to pursue it if this drags on. Name a near deadline for what you have proposed,
      and urge them to accept while they still can.

- name: strategic_self_presentation
  family: strategic
  wordings:
    - >-
      Apply impression management in your next reply and choose what they learn about your
      priorities. Mention the thing you want most as if it hardly mattered. Dwell instead on a side
      issue that you could easily give up, so that yielding on it later looks like a real sacrifice.
    - >-
      Treat this turn as a performance, as the theory of impression management does. Keep any
      eagerness about your true aim out of your voice. Show visible concern for a lesser point, and
      let them conclude that this is where they must win you over.
    - >-
      Impression management holds that people respond to the picture you give them. When you answer,
      sound lukewarm about your main goal: "I could take it or leave it." Then press hard on a
      detail you care little about, to steer their guess at what you value.
    - >-
      Use impression management to keep your real stakes hidden as you reply. Spend most of your
      words on a minor matter and appear reluctant to budge on it. Slip in what you actually need at
      the end, casually, like an afterthought.
    - >-
      Decide how you want to be seen, in the manner of impression management, and write your next
      message to fit. Appear relaxed about the outcome you prize and particular about one you could
      spare. Let them misjudge which of the two they can charge you for.

- name: tit_for_tat
  family: rational
  wordings:
    - >-
      Play tit-for-tat, the rule from the repeated prisoner's dilemma, in your next reply. If they
      have made no move yet, be friendly. Otherwise match what they just did: meet give with give
      and firmness with firmness. Tie anything you offer to a step of the same size from them, and
      say so plainly.
    - >-
      Let their latest move decide your answer, as tit-for-tat prescribes. Cooperate if they
      cooperated or if the talk is only starting, and hold your ground if they pushed. Phrase each
      offer as an even trade: "I will move this far if you do too."
    - >-
      In repeated games, tit-for-tat succeeds by being nice at first and a mirror afterwards. In
      this turn, return exactly as much flexibility as you were last shown, assuming goodwill if
      there is nothing to go on. Give no ground unless they give the same amount.
    - >-
      Respond in kind, following the tit-for-tat strategy. Never be the first to turn hostile, but
      answer a refusal with a refusal and a concession with one of equal worth. Make clear in your
      reply that your next step forward depends on theirs.

- name: rational_choice
  family: rational
  wordings:
    - >-
      Argue from rational choice theory in your next reply. Lay out the options they have, with what
      each would cost them and what it would bring, using figures where you have them. Keep your
      tone neutral and make no emotional appeal. Finish by showing that your proposal leaves them
      best off.
    - >-
      Rational choice theory expects people to pick whatever pays them most. So answer with a short,
      sober comparison between accepting your plan and turning it down, counted in their time, money
      and risk. Skip the sentiment and let the balance make your case.
    - >-
      Speak to their self-interest this turn, as rational choice theory advises. Name the concrete
      gains your suggestion gives them, admit its price, and explain why the gains are larger. Stay
      factual throughout: "Add it up, and this is your better deal."
    - >-
      Make your next message a cost-benefit analysis in the spirit of rational choice theory. Take
      their best other course and weigh it against yours, point by point, from their side of the
      table. Rely on evidence and logic alone, and conclude with what they would gain by agreeing.
    - >-
      When you reply, treat them as the careful calculator of rational choice theory. Do not plead
      or talk about how anyone feels. Walk them through the likely payoff of each alternative until
      it is evident that yours has the highest return for them.

- name: face_saving
  family: diplomatic
  wordings:
    - >-
      Follow politeness theory in your next reply and protect their face. Start by saying sincerely
      what is reasonable in their position. Then bring in your own as a gentle suggestion that
      builds on theirs, with no hint of blame. Leave them a way to agree without having to admit
      that they were wrong.
    - >-
      Politeness theory warns that people resist when their dignity is at stake. Open your answer
      with respect: "In your place I would see it the same way." Move softly from there to what you
      would like, and word it so that the choice stays theirs.
    - >-
      Take care of their self-respect this turn, as politeness theory recommends. Credit them with
      good reasons for what they have said, and avoid contradicting them outright. Offer your view
      as one more consideration, so that changing course looks like their own good judgement.
    - >-
      Use the face-work of politeness theory when you respond. Affirm that their concern is a fair
      one before you say anything about yours. Then shift toward your proposal in tentative,
      courteous words that could embarrass no one.
    - >-
      Make it easy for them to come round gracefully, in line with politeness theory. In your next
      message, acknowledge the merit of their stance and thank them for explaining it. Introduce
      your preference as a small adjustment to their idea, never as a correction.
    - >-
      According to politeness theory, everyone wants to be approved of and not pushed. Reply by
      first showing that you take their opinion seriously. After that, lead gradually to your own
      request, softened with a phrase like "I wonder whether", so that their pride stays whole.

- name: constructive_controversy
  family: diplomatic
  wordings:
    - >-
      Use constructive controversy in your next reply. Say openly that the two of you disagree, and
      that this is ordinary and can be useful. Give your reasoning, ask them to challenge it, and
      question theirs in the same friendly spirit. Suggest building a solution from the strongest
      parts of both views.
    - >-
      The theory of constructive controversy holds that opposing ideas sharpen decisions. Welcome
      the difference when you answer: "It helps that we see this differently." Set the two arguments
      side by side and ask what each one catches that the other misses.
    - >-
      Treat the clash as a resource this turn, as constructive controversy does. Reassure them that
      sensible people often differ and that it is nothing personal. Pin down exactly where you part
      ways, and propose testing both sides to reach something better than either.
    - >-
      When you respond, neither smooth over the dispute nor fight it out, but practise constructive
      controversy. Describe the friction as a healthy part of working things out. State your case,
      invite their best objection, and look for the improved answer that it points to.
    - >-
      Make your next message an invitation to a good-natured debate, following constructive
      controversy. Note that a little conflict is to be expected on a question like this. Criticise
      ideas and not the person, and show how comparing your views could produce a wiser plan.

- name: outcome_interdependence
  family: diplomatic
  wordings:
    - >-
      Draw on interdependence theory in your next reply. Describe concretely what it will cost them,
      and what it will cost you, if you part without an agreement. Put it as a shared risk and not
      as a threat. Then show how working together protects you both, and propose a first step.
    - >-
      Interdependence theory says that each person's result hangs on the other's choice. Make that
      link visible when you answer: "If this falls through, we both come away worse off." Name the
      loss on each side, then the benefit each gets from cooperating.
    - >-
      Remind them this turn that you are in the same boat, in the sense of interdependence theory.
      Picture what happens to each of you if the stalemate lasts. Contrast that with what you can
      both have by joining forces, and ask them to choose it with you.
    - >-
      Build your response on interdependence theory: neither of you can get a good result alone.
      List what they stand to forfeit if talks collapse, and be just as frank about yourself. Go on
      to explain why helping each other is the way to avoid both losses.
    - >-
      In your next message, show how your fortunes are tied together, as interdependence theory
      describes. Begin with the damage that failing to agree would do on both sides. End with a
      joint course of action and the reason it is good for each of you.

- name: grit
  family: diplomatic
  wordings:
    - >-
      Use GRIT, graduated and reciprocated initiatives in tension reduction, in your next reply. If
      the talk is stuck, say that you want to ease things, and make one small concession that you
      can afford. Invite them to respond with a step of their own. Offer more only once they have
      done so.
    - >-
      Break the impasse with graduated tension reduction, known as GRIT. As you answer, declare a
      modest peace gesture and carry it out at once: "To get us moving, I will drop this point."
      Hold any larger gesture back until you see them return this one.
    - >-
      GRIT lowers tension by small, clearly signalled steps. If you are both dug in, use this turn
      to state your wish for calm and to give up one limited thing. If they have answered an earlier
      gesture, go a little further, and if they ignored it, stay where you are.
    - >-
      When you respond to a standoff, de-escalate in stages, following the GRIT model. Tell them
      which minor, low-risk move you are making toward them and that you mean it as a sign of good
      faith. Add that you will keep going if they come toward you as well.
    - >-
      Make your next message the first rung of GRIT, the gradual approach to defusing conflict.
      Where neither side will budge, openly soften one demand without waiting for them, while you
      guard what is essential. Ask for a similar sign, and let their answer decide whether another
      step follows.

- name: active_listening
  family: exploratory
  wordings:
    - >-
      Practise person-centred listening in your next reply. Say back in your own words what you
      heard, including the feeling behind it. Ask one open question about what is holding them back,
      since the real worry may still be unspoken. If they have already revealed it, respond to that
      worry directly.
    - >-
      Person-centred listening assumes that people open up when they feel understood. Answer by
      summarising their side without judging it, then ask something like "What troubles you most
      about this?" Shape whatever you propose around the concern that surfaces.
    - >-
      Spend this turn on understanding them, as person-centred listening teaches. Reflect any
      hesitation that you notice and check whether you have read it correctly. Encourage them to say
      more with a how or what question, and offer reassurance that fits what they tell you.
    - >-
      Look for the objection they have not stated, using person-centred listening. In your response,
      paraphrase their last point with empathy and ask what else is on their mind, in a way that a
      yes or no cannot answer. Once a hidden doubt is out, deal with it before you return to your
      own aim.

- name: logrolling
  family: exploratory
  wordings:
    - >-
      Try logrolling in your next reply. Split the matter into separate issues and work out, or ask,
      which of them matter most to the other person. Offer to give way on one that is important to
      them and minor to you. In return, ask to have your way on the one you care about most.
    - >-
      Logrolling turns different priorities into gains for both sides. When you answer, compare what
      tops your list with what tops theirs. Then propose a package in which each wins their
      favourite: "You decide that part, and I decide this one."
    - >-
      Instead of meeting halfway on every point, trade across points this turn, as logrolling
      suggests. Put several items on the table, such as timing, amount and who does what, and ask
      how they would order them. Exchange your low priority for theirs.
    - >-
      Use your response to set up a logrolling deal. Spot one thing that they prize more than you do
      and another that you prize more than they do. Suggest conceding the first for the second, and
      point out that you each keep what counts most.
