using System.Collections.Generic;
using Unity.InferenceEngine;
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using UnityEngine;

namespace Playbridge.Sample
{
    /// <summary>Many plates, whose agents share one behavior and so learn together.</summary>
    public sealed class BalanceScene : MonoBehaviour
    {
        public int areas = 32;
        public ModelAsset model;

        readonly List<BalanceAgent> agents = new List<BalanceAgent>();

        public IReadOnlyList<BalanceAgent> Agents => agents;

        void Awake()
        {
            // NumAreas is the trainer's --num-areas, if there is a trainer.
            var count = areas * Mathf.Max(1, Academy.Instance.NumAreas);
            for (var area = 0; area < count; area++)
                agents.Add(AgentFactory.Create<BalanceAgent>("Balance", 8, ActionSpec.MakeContinuous(2), model));
        }
    }
}
